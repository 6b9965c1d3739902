// Tells whether a text may quote a note, from hashes of their words and with neither text at hand.
// Words outlast what platforms and templates do to a note: wrapping it, and escaping it as JSON.
#pragma once

#include <string>
#include <string_view>

namespace memshift {

// A print is sorted 16-bit hashes, each big-endian.
std::string PrintOfText(std::string_view text);  // of all its words
std::string PrintOfNote(std::string_view text);  // of its 16 longest

// True if the text has all but a sixth of the note's words, which it may by chance.
bool MayQuote(std::string_view text_print, std::string_view note_print);

}  // namespace memshift
