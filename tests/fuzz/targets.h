// The parsers that are fuzzed. Each must return for any bytes.
#pragma once

#include <map>
#include <string>

namespace memshift {

// By the name of its folder of inputs. Each returns whether the input was taken as valid.
const std::map<std::string, bool (*)(const std::string&)>& FuzzTargets();

}  // namespace memshift
