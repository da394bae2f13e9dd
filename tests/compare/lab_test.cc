// Bounds, warnings and verdicts of the lab, from scripted launches.

#include <map>
#include <string>

#include "compare/bounds.h"
#include "compare/plan.h"
#include "compare/sweep.h"
#include "tests/compare/fake_launcher.h"
#include "tests/status_matchers.h"
#include "worker/profile.h"

namespace gradsync {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

v1::Job XeonJob() {
  v1::Job job;
  job.set_profile("vgg16-xeon6148");
  job.set_link("10gbit");
  job.set_workers(8);
  job.set_threads(1);
  job.set_steps(6);
  job.set_overlap("full");
  return job;
}

TEST(Bounds, FollowTheBusiestLink) {
  v1::Job job = XeonJob();
  for (const auto& [servers, factor] :
       std::map<std::string, double>{{"", 1.75}, {"colocated", 1.75}, {"2", 4}, {"16", 1}}) {
    job.set_servers(servers);
    EXPECT_DOUBLE_EQ(FindBusiestLink(job, 100).bytes, 100 * factor);
  }
  job.set_servers("8");
  EXPECT_NEAR(FindBusiestLink(job, 1.25e9).seconds, 1514.0 / 1448, 1e-9);
}

TEST(Bounds, KnowHostsAndRacks) {
  v1::Job job = XeonJob();
  const auto expect = [&](BusiestLink::Kind kind, double tensors) {
    EXPECT_EQ(FindBusiestLink(job, 1).kind, kind) << job.ShortDebugString();
    EXPECT_DOUBLE_EQ(FindBusiestLink(job, 1).bytes, tensors) << job.ShortDebugString();
  };
  job.set_mode("allreduce");
  job.set_workers_per_host(2);
  job.set_hosts_per_rack(2);
  expect(BusiestLink::kWorkerHost, 1.5);
  job.set_uplink("5gbit");
  expect(BusiestLink::kUplink, 1);
  job.set_mode("ps");
  expect(BusiestLink::kUplink, 2);
  job.set_uplink("100gbit");
  job.set_servers("2");
  expect(BusiestLink::kServer, 2);
  job.set_staleness("2");
  expect(BusiestLink::kServer, 4);
}

TEST(Bounds, CountOnlyTheComputeThatCanHideATransfer) {
  v1::Job job = XeonJob();
  job.set_workers(2);
  const auto step_with = [&](int heavy_layer, const char* overlap) {
    v1::Profile profile;
    for (int index = 0; index < 2; ++index) {
      v1::Profile::Layer& layer = *profile.add_layers();
      layer.set_forward_ms(100);
      layer.set_backward_ms(200);
      if (index == heavy_layer) layer.add_elements(250'000'000);
    }
    job.set_overlap(overlap);
    return ShortestStepSeconds(job, profile) - FindBusiestLink(job, 1e9).seconds;
  };
  EXPECT_NEAR(step_with(1, "none"), 0.6, 1e-9);
  EXPECT_NEAR(step_with(1, "backward"), 0.4, 1e-9);
  EXPECT_NEAR(step_with(1, "full"), 0.3, 1e-9);
  EXPECT_NEAR(step_with(0, "full"), 0.6, 1e-9);
}

class LabSweep : public testing::Test, private SweepObserver {
 protected:
  // The step of each PS configuration by its servers, and of allreduce under "". `amend` changes
  // the runs with colocated shards and with 4 servers.
  v1::Result Compare(const std::map<std::string, double>& steps,
                     const std::function<void(v1::RankResult&)>& amend = nullptr) {
    v1::Job job = XeonJob();
    for (const char* mode : {"ps", "allreduce"}) job.mutable_sweep()->add_mode(mode);
    for (const auto& [servers, seconds] : steps) {
      if (!servers.empty()) job.mutable_sweep()->add_servers(servers);
    }
    const v1::Profile profile = *LoadProfile(job);
    Script script;
    script.seconds = [&](const v1::Job& each, int) {
      return each.workers() == 1 ? ComputeSeconds(profile) : steps.at(each.servers());
    };
    script.amend = [&](const v1::Job& each, int, Outcome& outcome) {
      outcome.worker_hosts = each.workers();
      outcome.hosts = each.workers() + DedicatedServers(each);
      for (v1::RankResult& rank : outcome.ranks) {
        rank.set_parameters(ParametersOf(profile));
        rank.set_bytes_sent_per_step(1'000'000);
        rank.set_wire_bytes_per_step(1'020'000);
        if (amend && (each.servers() == "colocated" || each.servers() == "4")) amend(rank);
      }
      return absl::OkStatus();
    };
    FakeLauncher launcher(script);
    const Resources resources{.memory_bytes = int64_t{16} << 30, .cores = 2, .profile = profile};
    return RunSweep(*MakePlan(v1::Assignment::TASK_MEASURE, job, resources), {}, launcher, *this);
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
