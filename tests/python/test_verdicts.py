"""What real launches tell a verdict."""

from jobs import python, result_of

SENDS_NOTHING = """
    import time
    gradsync.init()
    while not gradsync.should_stop():
        time.sleep(0.01)
        gradsync.end_step()"""


def test_a_script_that_sends_no_gradients_gets_no_verdict():
    result = result_of("compare --workers 2 --repeats 1 --steps 6", *python(SENDS_NOTHING))
    for each in result["runs"]:
        assert "nothing_sent" in [warning["code"] for warning in each["warnings"]]
    (verdict,) = result["verdicts"]
    assert verdict["fastest"] == "undecided"
    assert "nothing to compare" in verdict["reason"]
