#ifndef GRADSYNC_SERVICE_DATABASE_H_
#define GRADSYNC_SERVICE_DATABASE_H_

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

struct sqlite3;

namespace gradsync {

// A connection to an SQLite file. Errors name the file. Not thread-safe.
class Database {
 public:
  using Value = std::variant<int64_t, std::string_view>;
  // Each column as text, which is empty for NULL.
  using Row = std::vector<std::string>;

  // Creates the file if need be.
  static absl::StatusOr<Database> Open(const std::string& path);

  // Runs one statement, with a value for each "?".
  absl::StatusOr<std::vector<Row>> Query(std::string_view sql,
                                         std::initializer_list<Value> values = {});

  // Runs a statement whose result is one number.
  absl::StatusOr<int64_t> Number(std::string_view sql, std::initializer_list<Value> values = {});

  // Runs several statements, all or none.
  absl::Status Transact(std::string_view script);

  const std::string& path() const { return path_; }

 private:
  Database(std::string path, std::shared_ptr<sqlite3> connection)
      : path_(std::move(path)), connection_(std::move(connection)) {}

  absl::Status LastError() const;

  std::string path_;
  std::shared_ptr<sqlite3> connection_;
};

}  // namespace gradsync

#endif  // GRADSYNC_SERVICE_DATABASE_H_
