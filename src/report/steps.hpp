// The steps of a report.
#pragma once

#include <vector>

#include "doctor/tools.hpp"
#include "report/document.hpp"
#include "report/step.hpp"

namespace oldflame::report {

Step doctor_step();

// The quick selftest of every card. It fills `found`, on which the other steps depend.
Step survey_step(std::vector<Card>& found);

// These use the first card.
Step selftest_step(cards::KernelSet set, bool quick);
Step bench_step(bool quick, bool emulated);
// One for each host, whether it is installed or not.
std::vector<Step> host_steps(const std::vector<doctor::Installation>& installations);

}  // namespace oldflame::report
