#include "service/database.h"

#include <sqlite3.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace gradsync {
namespace {

// How long to wait for a lock that someone's sqlite3 shell or backup holds.
constexpr int kBusyMilliseconds = 5000;

int Bind(sqlite3_stmt* statement, int index, const Database::Value& value) {
  if (const int64_t* number = std::get_if<int64_t>(&value)) {
    return sqlite3_bind_int64(statement, index, *number);
  }
  const std::string_view text = std::get<std::string_view>(value);
  return sqlite3_bind_text64(statement, index, text.empty() ? "" : text.data(), text.size(),
                             SQLITE_STATIC, SQLITE_UTF8);
}

}  // namespace

absl::StatusOr<Database> Database::Open(const std::string& path) {
  sqlite3* connection = nullptr;
  const int code = sqlite3_open(path.c_str(), &connection);
  Database database(path, std::shared_ptr<sqlite3>(connection, sqlite3_close));
  if (code != SQLITE_OK) return database.LastError();
  sqlite3_busy_timeout(connection, kBusyMilliseconds);
  // The default journal stays, since a write-ahead log does not work on NFS.
  RETURN_IF_ERROR(database.Query("PRAGMA synchronous = EXTRA").status());
  return database;
}

absl::StatusOr<std::vector<Database::Row>> Database::Query(std::string_view sql,
                                                           std::initializer_list<Value> values) {
  sqlite3_stmt* statement = nullptr;
  if (sqlite3_prepare_v2(connection_.get(), sql.data(), sql.size(), &statement, nullptr) !=
      SQLITE_OK) {
    return LastError();
  }
  const absl::Cleanup finalize = [&] { sqlite3_finalize(statement); };
  for (int index = 1; const Value& value : values) {
    if (Bind(statement, index++, value) != SQLITE_OK) return LastError();
  }
  std::vector<Row> rows;
  int code = SQLITE_OK;
  while ((code = sqlite3_step(statement)) == SQLITE_ROW) {
    Row& row = rows.emplace_back(sqlite3_column_count(statement));
    for (int column = 0; column < std::ssize(row); ++column) {
      const unsigned char* text = sqlite3_column_text(statement, column);
      row[column].assign(text, text + sqlite3_column_bytes(statement, column));
    }
  }
  if (code != SQLITE_DONE) return LastError();
  return rows;
}

absl::StatusOr<int64_t> Database::Number(std::string_view sql,
                                         std::initializer_list<Value> values) {
  ASSIGN_OR_RETURN(const std::vector<Row> rows, Query(sql, values));
  if (int64_t number = 0; rows.size() == 1 && absl::SimpleAtoi(rows[0].at(0), &number))
    return number;
  return absl::InternalError(absl::StrCat(path_, ": expected one number from ", sql));
}

absl::Status Database::Transact(std::string_view script) {
  const std::string sql = absl::StrCat("BEGIN IMMEDIATE;", script, "; COMMIT");
  if (sqlite3_exec(connection_.get(), sql.c_str(), nullptr, nullptr, nullptr) == SQLITE_OK) {
    return absl::OkStatus();
  }
  absl::Status error = LastError();
  Query("ROLLBACK").IgnoreError();
  return error;
}

absl::Status Database::LastError() const {
  return absl::InternalError(absl::StrCat(path_, ": ", sqlite3_errmsg(connection_.get())));
}

}  // namespace gradsync
