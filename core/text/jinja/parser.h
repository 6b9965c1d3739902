// Each function throws Error for bad syntax, and for a tag or builtin that we lack.
#pragma once

#include "core/text/jinja/syntax.h"
#include "core/text/jinja/token_stream.h"

namespace memshift::jinja {

Block ParseTemplate(TokenStream& tokens);

Expression ParseExpression(TokenStream& tokens);

// Stops in front of an `if`, which in a for tag starts the filter.
Expression ParseUnconditional(TokenStream& tokens);

}  // namespace memshift::jinja
