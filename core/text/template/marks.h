// Finds where a template has put a text, by marks that go through it with that text. They are made
// of bytes that no UTF-8 has, so a client cannot write one.
#pragma once

#include <string>
#include <vector>

#include "core/text/template/jinja.h"

namespace memshift {

// `text` between two marks with this number.
std::string Marked(std::string_view text, int number);

struct Mark {
  size_t offset;  // in the text without marks
  int number;
  bool opens;
};

// Takes all marks, and any pieces of marks, out of the text.
std::vector<Mark> TakeMarks(MixedText& text);

struct MarkedSpan {
  size_t begin;
  size_t end;
  int number;
};

// Each opening mark that its closing one follows next.
std::vector<MarkedSpan> PairMarks(const std::vector<Mark>& marks);

}  // namespace memshift
