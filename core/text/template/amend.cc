#include "core/text/template/amend.h"

#include <ranges>
#include <span>

#include "absl/strings/str_replace.h"
#include "core/text/tokenizer/unicode.h"

namespace memshift {
namespace {

using Change = std::function<jinja::value(const jinja::value&)>;

struct Changed final : jinja::expression {
  jinja::value execute_impl(jinja::context& context) const override {
    return change(inner->execute(context));
  }
  jinja::statement_ptr inner;
  Change change;
};

void Wrap(jinja::statement_ptr& node, Change change) {
  auto wrapped = std::make_unique<Changed>();
  wrapped->pos = node->pos;
  wrapped->inner = std::move(node);
  wrapped->change = std::move(change);
  node = std::move(wrapped);
}

void WrapText(jinja::statement_ptr& node, std::function<void(jinja::string&)> change) {
  Wrap(node, [change = std::move(change)](const jinja::value& value) -> jinja::value {
    if (!jinja::is_val<jinja::value_string>(value)) return value;
    jinja::string text = value->as_string();
    change(text);
    return jinja::mk_val<jinja::value_string>(std::move(text));
  });
}

// Of the character at one end, if Python takes it for a blank.
size_t BlankBytes(std::string_view text, bool at_start) {
  if (text.empty()) return 0;
  const auto [form, size, code] = at_start ? FirstCharacter(text) : LastCharacter(text);
  const bool is_whole = at_start || FirstCharacter(text.substr(text.size() - size)).code == code;
  return is_whole && (IsWhitespace(code) || (code >= 0x1C && code <= 0x1F)) ? size : 0;
}

void StripEnd(jinja::string& text, bool start) {
  for (size_t index = 0; index < text.parts.size(); ++index) {
    std::string& part = text.parts[start ? index : text.parts.size() - 1 - index].val;
    std::string_view rest = part;
    while (const size_t bytes = BlankBytes(rest, start))
      rest = rest.substr(start ? bytes : 0, rest.size() - bytes);
    part = std::string(rest);
    if (!part.empty()) return;
  }
}

// `subject | name(arguments)` or `subject.name(arguments)`.
struct Applied {
  jinja::statement_ptr* subject = nullptr;
  std::string_view name;
  std::span<const jinja::statement_ptr> arguments;
};

Applied AppliedBy(jinja::statement& node) {
  auto* const filter = dynamic_cast<jinja::filter_expression*>(&node);
  jinja::statement* name = filter != nullptr ? filter->filter.get() : &node;
  Applied applied{.subject = filter != nullptr ? &filter->operand : nullptr};
  if (auto* const call = dynamic_cast<jinja::call_expression*>(name)) {
    applied.arguments = call->args;
    name = call->callee.get();
    if (auto* const method = dynamic_cast<jinja::member_expression*>(name)) {
      applied.subject = &method->object;
      name = method->property.get();
    }
  }
  const auto* const identifier = dynamic_cast<const jinja::identifier*>(name);
  if (identifier != nullptr && applied.subject != nullptr) applied.name = identifier->val;
  return applied;
}

bool IsLiteral(const jinja::statement_ptr& node) {
  return jinja::is_stmt<jinja::string_literal>(node) ||
         jinja::is_stmt<jinja::integer_literal>(node);
}

bool IsSafe(jinja::statement& node) {
  const auto* const sum = dynamic_cast<jinja::binary_expression*>(&node);
  if (sum == nullptr) return AppliedBy(node).name == "safe";
  return sum->op.value == "+" && (IsSafe(*sum->left) || IsSafe(*sum->right));
}

void EscapeMarkup(jinja::string& text) {
  for (jinja::string_part& part : text.parts) {
    absl::StrReplaceAll(
        {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}}, &part.val);
  }
}

void PrintEveryValue(jinja::statements& body) {
  for (jinja::statement_ptr& node : body) {
    if (!jinja::is_stmt<jinja::expression>(node)) continue;
    Wrap(node, [](const jinja::value& value) -> jinja::value {
      if (value->is_undefined() || jinja::is_val<jinja::value_string>(value)) return value;
      return jinja::mk_val<jinja::value_string>(value->as_string().str());
    });
  }
}

template <typename Block>
void PrintEveryValue(jinja::statement& node, jinja::statements Block::* body) {
  if (auto* const block = dynamic_cast<Block*>(&node)) PrintEveryValue(block->*body);
}

void AmendNode(jinja::statement& node) {
  const auto [subject, name, arguments] = AppliedBy(node);
  if (const auto* literal = dynamic_cast<const jinja::string_literal*>(&node)) {
    static_cast<jinja::value_string_t&>(*literal->constant).mark_input();
  } else if ((name == "replace" || name == "indent") &&
             !std::ranges::all_of(arguments, IsLiteral)) {
    // They would hand the trust of a text on to what they put into it.
    WrapText(*subject, [](jinja::string& text) { text = jinja::string(text.str()); });
  } else if ((name == "trim" || name.ends_with("strip")) && arguments.empty()) {
    if (name != "rstrip") WrapText(*subject, [](jinja::string& text) { StripEnd(text, true); });
    if (name != "lstrip") WrapText(*subject, [](jinja::string& text) { StripEnd(text, false); });
  } else if (auto* sum = dynamic_cast<jinja::binary_expression*>(&node); sum && IsSafe(*sum)) {
    for (jinja::statement_ptr* side : {&sum->left, &sum->right}) {
      if (!IsSafe(**side)) WrapText(*side, EscapeMarkup);
    }
  }
  PrintEveryValue(node, &jinja::if_statement::body);
  PrintEveryValue(node, &jinja::if_statement::alternate);
  PrintEveryValue(node, &jinja::for_statement::body);
  PrintEveryValue(node, &jinja::for_statement::default_block);
  PrintEveryValue(node, &jinja::set_statement::body);
  PrintEveryValue(node, &jinja::macro_statement::body);
  PrintEveryValue(node, &jinja::filter_statement::body);
  PrintEveryValue(node, &jinja::call_statement::body);
}

// The library's visitor does not go into lists, tuples and dicts.
void VisitItems(const jinja::statement* node, jinja::context& context) {
  const auto visit = [&](const jinja::statement_ptr& item) { item->visit(context); };
  if (const auto* list = dynamic_cast<const jinja::array_literal*>(node)) {
    std::ranges::for_each(list->val, visit);
  } else if (const auto* tuple = dynamic_cast<const jinja::tuple_literal*>(node)) {
    std::ranges::for_each(tuple->val, visit);
  } else if (const auto* dict = dynamic_cast<const jinja::object_literal*>(node)) {
    std::ranges::for_each(std::views::keys(dict->val), visit);
    std::ranges::for_each(std::views::values(dict->val), visit);
  }
}

}  // namespace

void Amend(jinja::program& program) {
  jinja::context context;
  context.visitor = [&](bool, const jinja::statement* node,
                        const std::vector<jinja::visitor_pair>& children) {
    for (const auto& [label, group] : children) {
      for (const jinja::statement* child : group) {
        if (child != nullptr) child->visit(context);
      }
    }
    VisitItems(node, context);
    AmendNode(const_cast<jinja::statement&>(*node));
  };
  for (const jinja::statement_ptr& statement : program.body) statement->visit(context);
  PrintEveryValue(program.body);
}

}  // namespace memshift
