// Jobs under the restrictions of a container. Needs user namespaces.

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tests/end_to_end/program.h"

namespace gradsync {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

const std::string kWithoutPtrace = "'" GRADSYNC_WITHOUT_PTRACE "' ";
const std::string kBench = "gradsync bench --sizes 2MiB --steps 2 --json --mode ";

// Returns a prefix for a command, which then has only `size` bytes at each of `folders`.
std::string WithTiny(const std::string& folders, const std::string& size) {
  return absl::StrCat("unshare --map-root-user --mount sh -c 'for folder in ", folders,
                      "; do mount -t tmpfs -o size=", size,
                      " tiny $folder || exit; done; exec \"$@\"' - ");
}

// Returns the shared-memory warnings of a job, which must succeed with no complaint from Open MPI.
std::vector<std::string> Warnings(const std::string& command) {
  Program job(command);
  const v1::Result result = job.Result();
  EXPECT_THAT(job.err(), AllOf(Not(HasSubstr("-----")), Not(HasSubstr("warning"))));
  std::vector<std::string> messages;
  for (const v1::Run& run : result.runs()) {
    for (const v1::Warning& warning : run.warnings()) {
      if (warning.code() == "shared_memory") messages.push_back(warning.message());
    }
  }
  return messages;
}

TEST(Container, WithTinySharedMemoryAllreduceWarnsOnceAndPsNeedsNone) {
  const TempFolder folder;
  const std::string tiny = WithTiny("/dev/shm", "64k");
  const auto warns = ElementsAre(HasSubstr("/dev/shm has less than the 51 MiB"));
  EXPECT_THAT(Warnings(tiny + kBench + "allreduce --workers 3"), warns);
  EXPECT_THAT(Warnings(tiny + "mpirun -n 3 " + kBench + "allreduce"), warns);
  EXPECT_THAT(Warnings(tiny + "gradsync train --workers 3 --steps 2 --json " +
                       SmallReplay(folder, absl::Milliseconds(10))),
              warns);
  EXPECT_THAT(Warnings(tiny + "mpirun -n 3 " + kBench + "ps"), IsEmpty());
  EXPECT_THAT(Warnings(tiny + kBench + "allreduce --workers 3 --transport tcp"), IsEmpty());
}

TEST(Container, WithNoRoomForTemporaryFilesEitherItUsesTcp) {
  const TempFolder folder;
  EXPECT_THAT(Warnings(absl::StrCat("TMPDIR=", folder / " ", WithTiny("/dev/shm $TMPDIR", "16m"),
                                    kBench, "allreduce --workers 3")),
              ElementsAre(HasSubstr("they use TCP")));
}

TEST(Container, WithoutPtraceAllreduceWarnsOnceAndPsNeedsNone) {
  EXPECT_THAT(Warnings(kWithoutPtrace + kBench + "allreduce --workers 3"),
              ElementsAre(HasSubstr("ptrace is forbidden")));
  EXPECT_THAT(Warnings(kWithoutPtrace + kBench + "ps --workers 3"), IsEmpty());
  EXPECT_THAT(Warnings(WithTiny("/dev/shm", "64k") + kWithoutPtrace + kBench +
                       "allreduce --algorithm mpi --workers 3"),
              ElementsAre(AllOf(HasSubstr("/dev/shm"), HasSubstr("ptrace"))));
}

TEST(Container, RanksNeedNotFallBackAlike) {
  const std::string rank = kBench + "allreduce";
  EXPECT_THAT(Warnings("mpirun -n 2 " + rank + " : -n 1 " + kWithoutPtrace + rank),
              ElementsAre(HasSubstr("ptrace is forbidden")));
  const TempFolder folder;
  EXPECT_THAT(Warnings("mpirun -n 2 " + rank +
                       " : -n 1 env OMPI_MCA_btl_sm_backing_directory=" + folder / " " + rank),
              IsEmpty());
}

TEST(Container, TheLibraryWarnsOnceOnStandardError) {
  Program job(WithTiny("/dev/shm", "64k") + "mpirun -n 3 '" GRADSYNC_ODD_RANK "' allreduce none");
  EXPECT_EQ(job.Wait(), 0);
  EXPECT_THAT(job.out(), HasSubstr("rank 0: done"));
  const std::vector<std::string> lines = absl::StrSplit(job.err(), '\n');
  EXPECT_THAT(lines, testing::Contains(HasSubstr("/dev/shm")).Times(1));
}

}  // namespace

}  // namespace gradsync
