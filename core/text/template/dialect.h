// What a chat template does with tools, calls and results, and how to give it those that it would
// drop or refuse.
#pragma once

#include <string_view>

#include "core/text/chat/answer_format.h"
#include "core/text/chat/tools.h"
#include "core/text/template/jinja.h"

namespace memshift {

// A client's JSON, or its text if that is not JSON.
OrderedJson JsonOrText(const std::string& text);

// As OpenAI's messages hold a call, but with the arguments parsed.
OrderedJson CallToJson(const ToolCall& call);

class Dialect {
 public:
  // By rendering a few chats. `variables` are all of the template's but the messages.
  static Dialect Learn(const JinjaTemplate& chat_template, std::string_view source,
                       const OrderedJson& variables);

  // Sets the variables `messages` and `tools`.
  void Write(OrderedJson messages, const OrderedJson& tools, OrderedJson& variables) const;

  const AnswerFormat& format() const { return format_; }

 private:
  class Learner;

  void AdaptCalls(OrderedJson& message) const;
  void WriteCallsAsText(OrderedJson& message) const;
  std::string WriteCall(const std::string& name, const std::string& arguments) const;
  std::string DescribeTools(const OrderedJson& tools) const;

  AnswerFormat format_;
  bool renders_tools_ = false;
  bool renders_calls_ = false;
  bool renders_results_ = false;
  bool takes_whole_tools_ = false;  // each with a description and parameters
  bool takes_one_call_ = false;     // in a message
  bool takes_short_ids_ = false;    // of nine letters and digits
  bool takes_arguments_as_text_ = false;
  bool takes_no_text_ = false;  // The content beside a call must be null.
};

}  // namespace memshift
