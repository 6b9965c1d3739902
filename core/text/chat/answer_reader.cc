// What AnswerReader does outside calls.
#include "core/text/chat/answer_reader.h"

#include <algorithm>
#include <utility>

namespace memshift {
namespace {

constexpr size_t kLongestMarker = 256;  // with any blanks in it; also a header

// The length of the longest end of `text` with which `marker` starts.
size_t MarkerOverlap(std::string_view text, std::string_view marker) {
  size_t size = std::min(text.size(), marker.size());
  while (!text.ends_with(marker.substr(0, size))) --size;
  return size;
}

}  // namespace

std::vector<AnswerBlock> Settled(std::vector<AnswerBlock> blocks) {
  using enum AnswerBlock::Kind;
  std::vector<AnswerBlock> settled;
  for (AnswerBlock& block : blocks) {
    if (block.state == AnswerBlock::State::kCutOff) continue;
    if (block.state == AnswerBlock::State::kMalformed) {
      block = {kText, std::move(block.written), AnswerBlock::State::kClosed, {}, {}, block.id};
    }
    if (block.kind == kText && !settled.empty() && settled.back().kind == kText) {
      settled.back().text += block.text;
    } else {
      settled.push_back(std::move(block));
    }
  }
  return settled;
}

AnswerReader::AnswerReader(const AnswerFormat& format, const Options& options)
    : format_(format), options_(options) {
  if (syntax_.has_channels) step_ = &AnswerReader::InHeader;
  if (options.start == AnswerStart::kInThought) step_ = &AnswerReader::InThought;
  if (options.start == AnswerStart::kInText) step_ = &AnswerReader::InText;
  if (options.start == AnswerStart::kInCall) Push(syntax_.opening());
  has_parts_ = options.start == AnswerStart::kInThought;
}

void AnswerReader::Push(std::string_view text) {
  rest_ = buffer_ = std::string(rest_).append(text);
  while (!is_done() && (this->*step_)()) {
  }
}

void AnswerReader::Finish(bool cut) {
  if (is_done()) return;
  if (InCall()) {
    Consume(rest_.size());
    // Without a trigger, JSON that has named no tool may be the answer itself.
    const bool is_markup = attempt_->tool != nullptr || calls_ > 0 || !trigger_.empty() ||
                           options_.start == AnswerStart::kInCall;
    if (!cut || !is_markup) {
      GiveUp();
    } else if (attempt_->tool != nullptr) {
      blocks_.back().state = AnswerBlock::State::kCutOff;
    }
  } else if (step_ == &AnswerReader::InText || step_ == &AnswerReader::AtStart) {
    const bool drops_markup = cut && !options_.tools.empty() && !rest_.empty();
    const bool is_bare = has_parts_ && step_ == &AnswerReader::AtStart && rest_.empty();
    if (!drops_markup && !is_bare) Show(AnswerBlock::Kind::kText, blanks_ + std::string(rest_));
  } else if (step_ == &AnswerReader::InHeader && !cut && !has_parts_) {
    Show(AnswerBlock::Kind::kText, rest_);
  }
  CloseBlock();
}

bool AnswerReader::AtStart() {
  if (!SkipBlanks()) return false;
  const Fit thought = Take(format_.thought_open);
  if (thought == Fit::kSoFar) return false;
  if (thought == Fit::kYes) {
    blanks_.clear();
    has_parts_ = true;
    step_ = &AnswerReader::InThought;
    return true;
  }
  if (has_parts_) blanks_.clear();
  step_ = &AnswerReader::InText;
  if (trigger_.empty() && !options_.tools.empty() && rest_.starts_with('{')) {
    attempt_ = {.written = std::exchange(blanks_, "")};
    return BeginBody();
  }
  return true;
}

// A header names a channel, and for a call a recipient, in either order.
bool AnswerReader::InHeader() {
  const size_t end = rest_.substr(0, kLongestMarker).find(kHeaderEnd);
  if (end == rest_.npos) {
    if (rest_.size() >= kLongestMarker) step_ = &AnswerReader::InText;
    return rest_.size() >= kLongestMarker;
  }
  const std::string_view header = Consume(end + kHeaderEnd.size());
  has_parts_ = true;
  blanks_.clear();
  const bool is_thought = header.find("<|channel|>analysis") != header.npos;
  step_ = is_thought ? &AnswerReader::InThought : &AnswerReader::InText;
  if (const size_t at = header.find(kRecipient); at != header.npos) {
    const std::string_view name = header.substr(at + kRecipient.size());
    attempt_.emplace();
    if (BeginCall(name.substr(0, name.find_first_of(" <")))) {
      step_ = &AnswerReader::InArguments;
    } else {
      attempt_.reset();
    }
  }
  return true;
}

bool AnswerReader::InThought() {
  const std::string_view end = syntax_.has_channels ? kMessageEnd : format_.thought_close;
  if (!ReadUpTo({&end, 1}, AnswerBlock::Kind::kThought)) return false;
  Consume(end.size());
  CloseBlock();
  step_ = syntax_.has_channels ? &AnswerReader::InHeader : &AnswerReader::AtStart;
  return true;
}

bool AnswerReader::InText() {
  using enum AnswerBlock::Kind;
  if (syntax_.has_channels && !options_.is_plain) {
    if (!ReadUpTo({&kMessageEnd, 1}, kText)) return false;
    Consume(kMessageEnd.size());
    step_ = &AnswerReader::InHeader;
    return true;
  }
  const bool has_text = !blocks_.empty() && blocks_.back().kind == kText;
  const bool is_data = options_.text_is_data && (has_text || !rest_.starts_with(trigger_[0]));
  if (options_.tools.empty() || trigger_.empty() || is_data) {
    if (!rest_.empty()) Show(kText, std::exchange(blanks_, "").append(Consume(rest_.size())));
    return false;
  }
  // A thought that begins amid text stays in it, but nothing in that thought is a call either.
  const std::string_view markers[] = {muted_ ? format_.thought_close : format_.thought_open,
                                      trigger_};
  const auto found = ReadUpTo(std::span(markers).first(muted_ ? 1 : 2), kText);
  if (!found) return false;
  if (*found == 0) {
    Show(kText, std::exchange(blanks_, "").append(Consume(markers[0].size())));
    muted_ = !muted_;
  } else {
    attempt_ = {.written = std::exchange(blanks_, "")};
    step_ = &AnswerReader::AtOpening;
  }
  return true;
}

// Reads the marker if the text starts with it, whatever blanks either has.
AnswerReader::Fit AnswerReader::Take(std::string_view marker) {
  size_t at = 0;
  for (const char wanted : marker) {
    if (kBlanks.find(wanted) != kBlanks.npos) continue;
    at = rest_.find_first_not_of(kBlanks, at);
    if (std::min(at, rest_.size()) >= kLongestMarker) return Fit::kNo;
    if (at == rest_.npos) return Fit::kSoFar;
    if (rest_[at++] != wanted) return Fit::kNo;
  }
  Consume(at);
  return Fit::kYes;
}

std::string_view AnswerReader::Consume(size_t bytes) {
  const std::string_view taken = rest_.substr(0, bytes);
  rest_.remove_prefix(taken.size());
  if (attempt_) attempt_->written += taken;
  return taken;
}

// Returns whether anything follows them.
bool AnswerReader::SkipBlanks() {
  const std::string_view blanks = Consume(rest_.find_first_not_of(kBlanks));
  if (!attempt_) blanks_ += blanks;
  return !rest_.empty();
}

// Shows the text before the first of the markers, but for the blanks that end it. Returns which
// marker is next, once one has come.
std::optional<size_t> AnswerReader::ReadUpTo(std::span<const std::string_view> markers,
                                             AnswerBlock::Kind kind) {
  std::optional<size_t> found;
  size_t end = rest_.size();
  for (size_t i = 0; i < markers.size(); ++i) {
    const size_t whole = rest_.find(markers[i]);
    const size_t start = std::min(whole, rest_.size() - MarkerOverlap(rest_, markers[i]));
    if (start > end || (start == end && whole == rest_.npos)) continue;
    end = start;
    found = whole == rest_.npos ? std::nullopt : std::optional(i);
  }
  const std::string_view text = Consume(end);
  const size_t solid = text.find_last_not_of(kBlanks) + 1;
  if (solid > 0) {
    blanks_ += text.substr(0, solid);
    const bool opens_thought =
        kind == AnswerBlock::Kind::kThought &&
        (blocks_.empty() || blocks_.back().state != AnswerBlock::State::kOpen);
    Show(kind,
         std::string_view(blanks_).substr(opens_thought ? blanks_.find_first_not_of(kBlanks) : 0));
    blanks_.clear();
  }
  blanks_ += text.substr(solid);
  return found;
}

void AnswerReader::Show(AnswerBlock::Kind kind, std::string_view text) {
  if (text.empty()) return;
  if (blocks_.empty() || blocks_.back().kind != kind ||
      blocks_.back().state != AnswerBlock::State::kOpen) {
    CloseBlock();
    blocks_.push_back({kind});
  }
  blocks_.back().text += text;
}

void AnswerReader::CloseBlock() {
  if (!blocks_.empty() && blocks_.back().state == AnswerBlock::State::kOpen) {
    blocks_.back().state = AnswerBlock::State::kClosed;
  }
}

}  // namespace memshift
