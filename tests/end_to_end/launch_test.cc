#include <string>

#include "absl/strings/str_cat.h"
#include "tests/end_to_end/program.h"

namespace gradsync {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

const std::string kTrain = "gradsync train --model mlp --steps 5 ";

// Stands in for ssh: notes the host, and runs the command here after `prelude`.
std::string FakeSsh(const TempFolder& folder, const std::string& prelude = "") {
  return absl::StrCat(
      "GRADSYNC_SSH=",
      folder.Write("ssh", absl::StrCat("#!/bin/sh\ntouch ", folder / "$1", "\n", prelude,
                                       "\nexport SSH_CONNECTION='127.0.0.1 1 "
                                       "127.0.0.1 22'\nexec sh -c \"$2\"\n")),
      " ");
}

TEST(Launch, UnderMpirunItIsOneRankInEitherMode) {
  for (const char* mode : {"ps", "allreduce"}) {
    EXPECT_THAT(RunOf(absl::StrCat("mpirun -n 3 ", kTrain, "--mode ", mode)).weight_digests(),
                SizeIs(3));
  }
}

TEST(Launch, RanksAndAServerStartedByHandFindEachOtherDespiteAProxy) {
  const std::string proxy = absl::StrCat("http_proxy=http://", FreeAddress(), " ");
  const std::string coordinator = " --coordinator " + FreeAddress();
  const std::string rank = proxy + "WORLD_SIZE=2 " + kTrain + "--mode ps --servers 1" + coordinator;
  Program server(proxy + "gradsync server" + coordinator);
  Program second("RANK=1 " + rank);
  EXPECT_THAT(RunOf("RANK=0 " + rank).weight_digests(), SizeIs(2));
  EXPECT_EQ(second.Wait(), 0) << second.err();
  EXPECT_EQ(server.Wait(), 0) << server.err();
  EXPECT_THAT(second.out(), IsEmpty());
}

TEST(Launch, RanksWithDifferentOptionsAreToldBoth) {
  const std::string rank = "WORLD_SIZE=2 " + kTrain + "--mode ps --coordinator " + FreeAddress();
  Program first("RANK=0 " + rank);
  Program second("RANK=1 " + rank + " --transport tcp");
  for (Program* program : {&first, &second}) {
    EXPECT_EQ(program->Wait(), 1);
    EXPECT_THAT(program->err(),
                HasSubstr("rank 0 has transport auto, but rank 1 has transport tcp"));
  }
}

TEST(Launch, TwoJobsRunSideBySide) {
  for (const std::string mode : {"ps", "allreduce"}) {
    const std::string command = absl::StrCat(kTrain, "--workers 2 --json --mode ", mode);
    Program first(command);
    Program second(command);
    EXPECT_EQ(first.Result().status(), "ok");
    EXPECT_EQ(second.Result().status(), "ok");
  }
}

TEST(Launch, AHostfilePlacesWorkersAndServers) {
  const TempFolder folder;
  const std::string hosts =
      folder.Write("hosts", "localhost\n127.0.0.2:2\n127.0.0.3 role=server\n");
  const std::string command = FakeSsh(folder) + kTrain + "--hostfile " + hosts;
  const v1::Run run = RunOf(command + " --mode ps --servers 1");
  EXPECT_EQ(run.workers(), 3);
  EXPECT_EQ(run.worker_hosts(), 2);
  EXPECT_EQ(run.hosts(), 3);
  EXPECT_TRUE(std::filesystem::exists(folder / "127.0.0.3"));
}

TEST(Launch, AHostThatCannotBeUsedIsNamedBeforeAnythingStarts) {
  const TempFolder folder;
  const std::string hosts = folder.Write("hosts", "127.0.0.2\n");
  Program train(FakeSsh(folder, "echo Permission denied >&2; exit 255") + kTrain + "--hostfile " +
                hosts);
  EXPECT_EQ(train.Wait(), 2);
  EXPECT_EQ(train.err(),
            "gradsync: cannot use host 127.0.0.2 of " + hosts + ": Permission denied\n");
}

TEST(Launch, BadInputGetsStatusTwoAndOneLine) {
  const TempFolder folder;
  folder.Write("train-images-idx3-ubyte", "cut");
  folder.Write("train-labels-idx1-ubyte", "cut");
  const std::map<std::string, std::string> cases = {
      {"--modle mlp", "--model"},
      {"--mode alreduce", "allreduce"},
      {"--config " + folder.Write("job.yaml", "wokers: 2\n"), "workers"},
      {"--data " + folder / "", "-ubyte"}};
  for (const auto& [flags, advice] : cases) {
    Program train("gradsync train " + flags);
    EXPECT_EQ(train.Wait(), 2);
    EXPECT_THAT(train.err(), HasSubstr(advice));
    EXPECT_EQ(std::ranges::count(train.err(), '\n'), 1) << train.err();
  }
}

}  // namespace

}  // namespace gradsync
