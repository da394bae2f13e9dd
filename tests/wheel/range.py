"""The wheels in environments that take too long to make for every run of CI."""

import pytest
from installs import Install

USE_TENSORFLOW = "import tensorflow as tf; assert int(tf.reduce_sum(tf.range(5))) == 10"


@pytest.mark.parametrize("order", ["first", "then"])
def test_it_works_beside_tensorflow(tmp_path, order):
    Install.beside("tensorflow", "3.11", tmp_path).check_sums(**{order: USE_TENSORFLOW})


def test_the_oldest_python_trains_the_examples(tmp_path):
    install = Install.beside("oldest-python", "3.10", tmp_path)
    install.check_training("cnn", "allreduce", "torch, gradsync")
    install.check_training("transformer", "ps", "gradsync, torch")
    install.check_training("ddp", "allreduce", "gradsync, torch")


def test_the_wheel_for_3_12_serves_the_newest_python(tmp_path):
    Install.beside("newest-python", "3.12", tmp_path).check_sums()
