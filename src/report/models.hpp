// Tiny models with seeded weights, made on the spot because a report needs no network.
#pragma once

#include <string>

namespace oldflame::report {

// A GGUF file of a two-layer Llama, with F16, Q4_0 and Q8_0 matrices. It writes only letters.
std::string llama_model();

// A one-layer Whisper in whisper.cpp's own format, and a WAV file of noise for it to hear.
std::string whisper_model();
std::string whisper_sound();

}  // namespace oldflame::report
