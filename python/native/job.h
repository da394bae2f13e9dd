#ifndef GRADSYNC_PYTHON_NATIVE_JOB_H_
#define GRADSYNC_PYTHON_NATIVE_JOB_H_

#include <nanobind/nanobind.h>

namespace gradsync::python {

// Defines `_native.Job`.
void BindJob(nanobind::module_& module);

}  // namespace gradsync::python

#endif  // GRADSYNC_PYTHON_NATIVE_JOB_H_
