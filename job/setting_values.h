#ifndef GRADSYNC_JOB_SETTING_VALUES_H_
#define GRADSYNC_JOB_SETTING_VALUES_H_

#include <initializer_list>
#include <map>
#include <string>
#include <string_view>

#include "job/job.h"
#include "job/settings.h"
#include "job/sweep.h"
#include "job/values.h"
#include "job/workload.h"

namespace gradsync {

// Values by the name of their setting: the flat form in which flags, files and stored jobs hold a
// job. Unlike a Job, it can hold settings that contradict each other.
struct SettingValues {
  std::map<std::string_view, ValueList> by_name;  // An empty list is an unset setting.

  // Empty if the setting is unset. It must exist.
  const ValueList& Get(std::string_view name) const;
  bool Has(std::string_view name) const { return !Get(name).empty(); }
  // Whether one of its values is this choice.
  bool Is(std::string_view name, std::string_view choice) const;
  bool IsGraph() const { return Is("model", GraphModel::kName); }
  // The largest NumberOf its values, or 0 if it has none.
  double Number(std::string_view name) const;
  // Whether it is set to anything but these.
  bool HasOtherThan(std::string_view name, std::initializer_list<std::string_view> usual) const;
};

SettingValues ValuesOf(const Job& job);
SettingValues ValuesOf(const Sweep& sweep);

// These take values that their types have read. The values decide the kind of workload and of
// placement, and those for which the job then has no member are dropped.
Job JobFromValues(const SettingValues& values);
Sweep SweepFromValues(const SettingValues& values, bool is_prediction);

// The setting's default in `train`, for a graph model or for any other workload. Empty if it has
// none.
ValueList DefaultOf(const Setting& setting, bool for_graph = false);

// The setting as a user would write it. Empty if the job lacks it.
std::string TextOf(const Job& job, std::string_view name);

}  // namespace gradsync

#endif  // GRADSYNC_JOB_SETTING_VALUES_H_
