#pragma once

#include <string>

namespace memshift {

// The CPU's name, with its family and model, which tell generations of one name apart.
std::string CpuName();

// The most memory that this process has had resident.
double PeakResidentMib();

}  // namespace memshift
