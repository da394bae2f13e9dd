gradsync_library(ps SOURCES *.cc DEPS gradsync_control)
# Lets the compiler vectorise Adam's square root.
set_source_files_properties(update_rule.cc PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno")
