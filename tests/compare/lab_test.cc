// Bounds, warnings and verdicts of the lab, from scripted launches.

#include <map>
#include <string>

#include "compare/bounds.h"
#include "compare/run_sweep.h"
#include "job/plan.h"
#include "job/profile.h"
#include "job/setting_values.h"
#include "tests/compare/fake_launcher.h"
#include "tests/status_matchers.h"

namespace gradsync {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Job XeonJob() {
  return {.communication = {.overlap = Overlap::kFull},
          .placement = Lab{{.link = {10e9}}},
          .workload = Replay{"vgg16-xeon6148"},
          .workers = 8,
          .steps = 6};
}

// Returns "colocated", a count, or "" under allreduce.
std::string ServersOf(const Job& job) { return TextOf(job, "servers"); }

TEST(Bounds, FollowTheBusiestLink) {
  Job job = XeonJob();
  EXPECT_DOUBLE_EQ(FindBusiestLink(job, 100).bytes, 175);
  for (const auto& [servers, factor] : std::map<int, double>{{0, 1.75}, {2, 4}, {16, 1}}) {
    job.communication.mode = Ps{servers};
    EXPECT_DOUBLE_EQ(FindBusiestLink(job, 100).bytes, 100 * factor);
  }
  job.communication.mode = Ps{8};
  EXPECT_NEAR(FindBusiestLink(job, 1.25e9).seconds, 1514.0 / 1448, 1e-9);
}

TEST(Bounds, KnowHostsAndRacks) {
  Job job = XeonJob();
  const auto expect = [&](BusiestLink::Kind kind, double tensors) {
    EXPECT_EQ(FindBusiestLink(job, 1).kind, kind) << RunId(job);
    EXPECT_DOUBLE_EQ(FindBusiestLink(job, 1).bytes, tensors) << RunId(job);
  };
  NetworkLayout& network = *NetworkOf(job.placement);
  network.workers_per_host = 2;
  network.hosts_per_rack = 2;
  expect(BusiestLink::kWorkerHost, 1.5);
  network.uplink = Rate{5e9};
  expect(BusiestLink::kUplink, 1);
  job.communication.mode = Ps{};
  expect(BusiestLink::kUplink, 2);
  network.uplink = Rate{100e9};
  job.communication.mode = Ps{2};
  expect(BusiestLink::kServer, 2);
  job.communication.mode = Ps{2, Staleness{Staleness::Kind::kBounded, 2}};
  expect(BusiestLink::kServer, 4);
}

TEST(Bounds, CountOnlyTheComputeThatCanHideATransfer) {
  Job job = XeonJob();
  job.workers = 2;
  const auto step_with = [&](int heavy_layer, Overlap overlap) {
    v1::Profile profile;
    for (int index = 0; index < 2; ++index) {
      v1::Profile::Layer& layer = *profile.add_layers();
      layer.set_forward_ms(100);
      layer.set_backward_ms(200);
      if (index == heavy_layer) layer.add_elements(250'000'000);
    }
    job.communication.overlap = overlap;
    return ShortestStepSeconds(job, profile) - FindBusiestLink(job, 1e9).seconds;
  };
  EXPECT_NEAR(step_with(1, Overlap::kNone), 0.6, 1e-9);
  EXPECT_NEAR(step_with(1, Overlap::kBackward), 0.4, 1e-9);
  EXPECT_NEAR(step_with(1, Overlap::kFull), 0.3, 1e-9);
  EXPECT_NEAR(step_with(0, Overlap::kFull), 0.6, 1e-9);
}

class LabSweep : public testing::Test, private SweepObserver {
 protected:
  // The step of each PS configuration by its servers, and of allreduce under "". `amend` changes
  // the runs with colocated shards and with 4 servers.
  v1::Result Compare(const std::map<std::string, double>& steps,
                     const std::function<void(v1::RankResult&)>& amend = nullptr) {
    Sweep sweep = SweepOf(XeonJob());
    sweep.mode = {Mode::kPs, Mode::kAllreduce};
    sweep.servers.clear();
    for (const auto& [servers, seconds] : steps) {
      if (!servers.empty())
        sweep.servers.push_back(servers == "colocated" ? 0 : std::stoi(servers));
    }
    const v1::Profile profile = **LoadProfile(sweep.base.workload);
    Script script;
    script.seconds = [&](const Job& each, int) {
      return each.workers == 1 ? ComputeSeconds(profile) : steps.at(ServersOf(each));
    };
    script.amend = [&](const Job& each, int, Outcome& outcome) {
      outcome.worker_hosts = each.workers;
      outcome.hosts = each.workers + DedicatedServers(each);
      for (v1::RankResult& rank : outcome.ranks) {
        rank.set_parameters(ParametersOf(profile));
        rank.set_bytes_sent_per_step(1'000'000);
        rank.set_wire_bytes_per_step(1'020'000);
        if (amend && (ServersOf(each) == "colocated" || ServersOf(each) == "4")) amend(rank);
      }
      return absl::OkStatus();
    };
    FakeLauncher launcher(script);
    const Resources resources{.memory_bytes = int64_t{16} << 30, .cores = 2, .profile = profile};
    return RunSweep(*MakePlan(Task::kMeasure, sweep, resources), {}, launcher, {this});
  }

  std::vector<std::string> WarningsWhen(double step_seconds,
                                        const std::function<void(v1::RankResult&)>& amend) {
    const v1::Result result = Compare({{"colocated", step_seconds}, {"", 2.2}}, amend);
    std::vector<std::string> codes;
    for (const v1::Warning& warning : result.runs(0).warnings()) codes.push_back(warning.code());
    EXPECT_EQ(result.verdicts(0).fastest() == "undecided", !codes.empty());
    return codes;
  }

 private:
  void OnLaunch(const Trial&, int, int) override {}
  void OnProgress(const v1::Progress&) override {}
  void OnLaunchEnd(const absl::Status&, const v1::Result&) override {}
};

TEST_F(LabSweep, NamesTheFewestServersAndWhyFewerFallShort) {
  const v1::Result result = Compare({{"1", 3.75}, {"2", 2.21}, {"4", 2.2}, {"", 2.19}});
  const v1::Run& one = result.runs(0);
  EXPECT_EQ(one.id(), "ps-8w-1s");
  EXPECT_EQ(one.shrink(), 32);
  EXPECT_EQ(one.bytes_sent_per_step(), 32'000'000);
  EXPECT_NEAR(one.efficiency_bound(), 0.589, 0.001);
  EXPECT_DOUBLE_EQ(one.compute_seconds() + one.exposed_comm_seconds(), one.step_seconds());
  const v1::Verdict& verdict = result.verdicts(0);
  EXPECT_EQ(verdict.fastest(), "tie");
  EXPECT_EQ(verdict.cheapest(), "allreduce");
  EXPECT_EQ(verdict.fewest_servers(), 2);
  EXPECT_THAT(verdict.reason(), HasSubstr("the one server must receive 4.43 GB a step"));
}

TEST_F(LabSweep, AModeDoesNotLoseByItsSoundRunWhileADistortedOneCouldHaveWon) {
  const v1::Result result =
      Compare({{"1", 3.75}, {"4", 2.4}, {"", 2.19}},
              [](v1::RankResult& rank) { rank.mutable_cpu()->set_saturated_share(0.5); });
  EXPECT_EQ(result.verdicts(0).fastest(), "undecided");
  EXPECT_EQ(result.verdicts(0).cheapest(), "allreduce");
  EXPECT_FALSE(result.verdicts(0).has_fewest_servers());
  EXPECT_EQ(result.baseline().shrink(), 32);
}

TEST_F(LabSweep, WarnsWhenTheMachineSetTheFigure) {
  const auto saturate = [](v1::RankResult& rank) { rank.mutable_cpu()->set_saturated_share(0.5); };
  EXPECT_THAT(WarningsWhen(3, nullptr), IsEmpty());
  EXPECT_THAT(WarningsWhen(2, nullptr), ElementsAre("beyond_bound", "impossible_efficiency"));
  EXPECT_THAT(WarningsWhen(3, saturate), ElementsAre("cpu_saturated"));
  EXPECT_THAT(WarningsWhen(3, [](v1::RankResult& rank) { rank.mutable_cpu()->set_mean(0.8); }),
              ElementsAre("cpu_saturated"));
  EXPECT_THAT(WarningsWhen(2.2, saturate), IsEmpty()) << "a run at its bound was not slowed";
  EXPECT_THAT(WarningsWhen(3, [](v1::RankResult& rank) { rank.set_late_seconds(0.1); }),
              ElementsAre("late_sleeps"));
  EXPECT_THAT(WarningsWhen(2.2, [](v1::RankResult& rank) { rank.set_wire_bytes_per_step(9); }),
              ElementsAre("links_bypassed"));
  EXPECT_THAT(WarningsWhen(2.2, [](v1::RankResult& rank) { rank.set_wire_bytes_per_step(2e6); }),
              ElementsAre("link_overhead"));
}

}  // namespace

}  // namespace gradsync
