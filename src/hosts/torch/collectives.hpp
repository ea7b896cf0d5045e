#pragma once

namespace oldflame::pytorch {

// Waits for the collectives that nobody has waited for, and gives their results to the card.
void finish_collectives();

}  // namespace oldflame::pytorch
