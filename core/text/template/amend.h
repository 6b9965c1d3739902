// Changes a parsed template where the library would treat it otherwise than we need.
//
// Trust: the library has one flag on each part of a string, meant for a client's text, and drops it
// in filters such as `join` and `tojson`. Here the flag marks trusted text instead, so what loses
// it is encoded as plain characters, and never the other way round.
//
// jinja2's text: Unicode blanks are stripped too, lists, dicts and None are printed, and text that
// is added to `safe` text is escaped.
#pragma once

#include <jinja/runtime.h>

namespace memshift {

void Amend(jinja::program& program);

}  // namespace memshift
