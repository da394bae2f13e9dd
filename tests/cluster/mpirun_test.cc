#include "cluster/mpirun.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/utsname.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cluster/process.h"
#include "tests/status_matchers.h"

namespace gradsync {
namespace {

class FindingMpirun : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = testing::TempDir() + "gradsync-mpi-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    root_ = std::filesystem::canonical(pattern);
    utsname system{};
    uname(&system);
    Install("five/bin/mpirun", "mpirun (Open MPI) 5.0.11");
    Install("five/lib/libmpi.so.40");
    Install("three/bin/mpirun", "mpirun (Open MPI) 3.1.6");
    Install("three/lib64/libmpi.so.40");
    Install("mpich/bin/mpirun", "HYDRA build details:");
    Install("mpich/lib/libmpi.so.12");
    // As on Debian, with MPICH as the default.
    Install("usr/bin/mpirun", "HYDRA build details:");
    Install("usr/bin/orterun", "orterun (OpenRTE) 4.1.4");
    std::filesystem::create_symlink("orterun", At("usr/bin/mpirun.openmpi"));
    debians_library_ =
        absl::StrCat("usr/lib/", std::string(system.machine), "-linux-gnu/libmpi.so.40");
    Install(debians_library_);
  }
  void TearDown() override { std::filesystem::remove_all(root_); }

  std::string At(const std::string& name) const { return root_ / name; }

  void Install(const std::string& name, const std::string& says = "") const {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(At(name)) << "#!/bin/sh\necho '" << says << "'\n";
    std::filesystem::permissions(At(name), std::filesystem::perms::owner_all);
  }

  static std::string VersionBy(const MpiSearchHints& hints) {
    const absl::StatusOr<Mpirun> mpirun = FindMpirun(hints);
    return mpirun.ok() ? mpirun->version : std::string(mpirun.status().message());
  }

  std::filesystem::path root_;
  std::string debians_library_;
};

TEST_F(FindingMpirun, TakesTheFirstOpenMpiOnPathWithItsOwnLibrary) {
  const absl::StatusOr<Mpirun> mpirun = FindMpirun(
      {.path = absl::StrCat(At("mpich/bin:"), At("three/bin:"), At("usr/bin:"), At("five/bin"))});
  ASSERT_OK(mpirun.status());
  EXPECT_EQ(mpirun->version, "Open MPI v4.1.4");
  EXPECT_EQ(mpirun->major_version, 4);
  EXPECT_EQ(mpirun->installation.prefix, At("usr"));
  EXPECT_EQ(mpirun->installation.mpirun, At("usr/bin/orterun"));
  EXPECT_EQ(mpirun->installation.library, At(debians_library_));
}

TEST_F(FindingMpirun, PrefersTheStarterThenTheChoiceThenTheBuildsEnvironment) {
  MpiSearchHints hints{.library_folders = {At("mpich/lib"), At("five/lib")}, .path = At("usr/bin")};
  EXPECT_EQ(VersionBy(hints), "Open MPI v5.0.11");
  hints.chosen = At("usr/bin/mpirun.openmpi");
  EXPECT_EQ(VersionBy(hints), "Open MPI v4.1.4");
  hints.starter_library = At("five/lib/libmpi.so.40");
  EXPECT_EQ(VersionBy(hints), "Open MPI v5.0.11");
  hints.chosen = "none";
  EXPECT_EQ(VersionBy(hints), "GRADSYNC_MPIRUN is none; unset it");
  EXPECT_EQ(VersionBy({.starter_library = At(debians_library_)}), "Open MPI v4.1.4");
}

TEST_F(FindingMpirun, SaysWhatItFoundAndWhatToInstall) {
  for (const auto& [folder, cause] : {std::pair("empty", "there is no mpirun on PATH"),
                                      {"mpich/bin", "mpich/bin/mpirun is not Open MPI's"},
                                      {"three/bin", "three/bin/mpirun is Open MPI v3.1.6"}}) {
    const absl::Status status = FindMpirun({.path = At(folder)}).status();
    EXPECT_TRUE(absl::IsNotFound(status)) << status;
    EXPECT_THAT(status, FailsWith(absl::StrCat(cause, "; install Open MPI 4 or 5")));
  }
}

TEST_F(FindingMpirun, RefusesAChoiceThatIsOfNoUse) {
  for (const char* choice : {"absent", "five/bin", "mpich/bin/mpirun", "usr/bin/mpirun"}) {
    const absl::Status status = FindMpirun({.chosen = At(choice), .path = At("five/bin")}).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << status;
    EXPECT_THAT(status, FailsWith(At(choice)));
  }
}

constexpr char kAwkwardText[] = "it's \"$(echo ran)\" `echo ran` $HOME \\n; echo ran\n";

// As Open MPI 5 writes a parameter's value.
std::string InDoubleQuotes(const std::string& value) { return absl::StrCat("\"", value, "\""); }

TEST(DaemonCommandTest, MovesPmixsParametersFromTheLineToTheEnvironment) {
  const std::vector<std::string> words = {
      "prted", "--pmixmca", "note", InDoubleQuotes(kAwkwardText), "--pmixmca", "empty", "\"\""};
  const DaemonCommand command = ParseDaemonCommand(words);
  EXPECT_EQ(command.line, "prted ");
  EXPECT_THAT(command.variables,
              testing::ElementsAre(testing::Pair("PMIX_MCA_empty", ""),
                                   testing::Pair("PMIX_MCA_note", kAwkwardText)));
}

TEST(DaemonCommandTest, AShellReadsPrrtesParametersAsTextAndRunsTheRest) {
  const std::vector<std::string> words = {"X=1; printf %s/ $X", "--prtemca", "note",
                                          InDoubleQuotes(kAwkwardText), "--prtemca"};
  absl::StatusOr<CapturedProcess> shell =
      CapturedProcess::Start({.arguments = {"sh", "-c", ParseDaemonCommand(words).line}});
  ASSERT_OK(shell.status());
  ASSERT_TRUE(shell->ReadUntilExit(absl::InfiniteFuture()).has_value());
  EXPECT_EQ(shell->text, absl::StrCat("1/--prtemca/note/", kAwkwardText, "/--prtemca/"));
}

}  // namespace
}  // namespace gradsync
