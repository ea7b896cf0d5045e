// Commits one fault of each kind that `make sanitize` looks for, to show that it would be reported.
#include <climits>
#include <memory>
#include <string_view>
#include <thread>

namespace oldflame::testing {

// NOLINTBEGIN(clang-analyzer-*)
int commit(std::string_view fault, int one) {
  int shared = 0;
  if (fault == "heap-use-after-free") {
    const int* const freed = std::make_unique<int>().get();
    return *freed;
  }
  if (fault == "signed integer overflow") return INT_MAX + one;
  if (fault == "Direct leak") std::thread([] { static_cast<void>(new int); }).join();
  if (fault == "data race") {
    const std::jthread other([&] { shared = 1; });
    shared = 2;
  }
  return 0;
}
// NOLINTEND(clang-analyzer-*)

}  // namespace oldflame::testing

int main(int count, char** words) {
  return count == 2 ? oldflame::testing::commit(words[1], count - 1) : 2;
}
