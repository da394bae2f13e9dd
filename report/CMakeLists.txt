find_package(inja CONFIG REQUIRED)

# The template and its style sheet are compiled in, so that the program needs no file beside it.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page.html page.css)
file(READ page.html html)
file(READ page.css css)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/report/page_files.inc
  CONTENT [[
constexpr std::string_view kPageHtml = R"file(@html@)file";
constexpr std::string_view kPageCss = R"file(@css@)file";
]] @ONLY)

gradsync_library(report SOURCES *.cc DEPS gradsync_compare)
target_link_libraries(gradsync_report PRIVATE pantor::inja)
# Nothing here is hot, and inja takes several times as long to compile when optimised.
target_compile_options(gradsync_report PRIVATE -O0)
