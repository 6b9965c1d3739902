#pragma once

#include <string>

namespace memshift {

// 32 hexadecimal digits that nobody can guess.
std::string NewSecret();

}  // namespace memshift
