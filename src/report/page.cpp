#include "report/page.hpp"

#include <ostream>

#include "report/page_data.hpp"
#include "report/page_sources.hpp"

namespace tutti {

void write_page(const Value& result, std::span<const std::string> warnings, std::ostream& out) {
  out << "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
         "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
         "<meta http-equiv=\"Content-Security-Policy\" "
         "content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:\">\n"
         "<link rel=\"icon\" href=\"data:,\">\n<title>tutti</title>\n<style>\n"
      << page_style << "</style>\n<main><noscript>This page draws itself with JavaScript.</noscript></main>\n"
      << "<script type=\"application/json\" id=\"result\">" << page_data(result, warnings) << "</script>\n<script>\n"
      << page_script << "</script>\n</html>\n";
}

}  // namespace tutti
