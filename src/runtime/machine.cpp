#include "runtime/machine.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "driver/driver.hpp"
#include "runtime/settings.hpp"

namespace oldflame::runtime {
namespace {

constexpr int kOldestCudaVersion = 10010;  // driver 418

void load_driver(bool emulated) {
  try {
    driver::load(emulated ? (library_folder() / "liboldflame-emulator.so").string()
                          : "libcuda.so.1");
  } catch (const driver::LoadError& error) {
    if (emulated) {
      throw std::runtime_error(fmt::format(
          "the emulator cannot be loaded ({}). Build or install Oldflame again.", error.what()));
    }
    throw std::runtime_error(fmt::format(
        "no usable NVIDIA driver was found ({}). Install NVIDIA's proprietary driver: branch 470 "
        "for Kepler, up to 580 for Maxwell, Pascal and Volta. In a container, pass the GPU in "
        "(--gpus all, --nv). To try Oldflame without a card, use --emulate k80.",
        error.what()));
  }
}

std::string no_card_problem(int cuda_version) {
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
    return fmt::format(
        "the NVIDIA driver found no card, and CUDA_VISIBLE_DEVICES is '{}'. Unset it, or set it to "
        "a card that 'nvidia-smi -L' lists.",
        visible);
  }
  return fmt::format(
      "the NVIDIA driver (CUDA {}.{}) found no card. Check that 'nvidia-smi -L' lists it: Kepler "
      "needs driver 470, and Maxwell, Pascal and Volta need 580 or older; Fermi cards are not "
      "supported. On a cluster or in a container, ask for a GPU (--gres=gpu:1, --gpus all). To try "
      "Oldflame without a card, use --emulate k80.",
      cuda_version / 1000, cuda_version % 1000 / 10);
}

std::string format_uuid(const cuda::Uuid& uuid) {
  std::string text = "GPU";
  for (size_t i = 0; i < uuid.size(); ++i) {
    const bool starts_part = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
    text += fmt::format("{}{:02x}", starts_part ? "-" : "", uuid[i]);
  }
  return text;
}

DeviceInfo describe(cuda::Device device) {
  using cuda::Attribute;
  const auto attribute = [device](Attribute which) {
    int value = 0;
    OLDFLAME_DRIVER_CALL(cuDeviceGetAttribute, &value, which, device);
    return value;
  };
  std::array<char, 256> name{};
  OLDFLAME_DRIVER_CALL(cuDeviceGetName, name.data(), name.size() - 1, device);
  cuda::Uuid uuid{};
  OLDFLAME_DRIVER_CALL(cuDeviceGetUuid, &uuid, device);
  size_t memory_bytes = 0;
  OLDFLAME_DRIVER_CALL(cuDeviceTotalMem_v2, &memory_bytes, device);

  DeviceInfo info;
  info.name = name.data();
  info.uuid = format_uuid(uuid);
  info.pci_address = fmt::format("{:04x}:{:02x}:{:02x}.0", attribute(Attribute::kPciDomain),
                                 attribute(Attribute::kPciBus), attribute(Attribute::kPciDevice));
  info.capability =
      attribute(Attribute::kCapabilityMajor) * 10 + attribute(Attribute::kCapabilityMinor);
  info.multiprocessors = attribute(Attribute::kMultiprocessors);
  const auto cap = static_cast<size_t>(settings().terms.limit_bytes);
  info.installed_bytes = memory_bytes;
  info.memory_bytes = cap != 0 ? std::min(cap, memory_bytes) : memory_bytes;
  info.fma_per_second = 1e3 * attribute(Attribute::kClockKhz) * info.multiprocessors *
                        cards::generation_of(info.capability).fp32_lanes;
  info.bytes_per_second =
      2e3 * attribute(Attribute::kMemoryClockKhz) * attribute(Attribute::kMemoryBusBits) / 8;
  info.emulated = driver::api().pair_images != nullptr;
  return info;
}

void choose_kernels(DeviceInfo& info) {
  const std::string card =
      fmt::format("{} (compute capability {})", info.name, cards::dotted(info.capability));
  const auto native = cards::native_kernel_set(info.capability);
  if (!native) {
    throw std::runtime_error(fmt::format(
        "{} is a Fermi card, which Oldflame does not support. Use a Kepler card (compute "
        "capability 3.0) or newer, or run on the CPU without Oldflame.",
        card));
  }
  info.kernel_set = settings().kernels.value_or(*native);
  const auto target = cards::target_for(info.kernel_set, info.capability);
  if (!target) {
    throw std::runtime_error(fmt::format(
        "{} cannot run the {} kernels. Leave out --kernels (OLDFLAME_KERNELS), or choose {}.", card,
        cards::name_of(info.kernel_set), cards::name_of(*native)));
  }
  info.target = *target;
}

void add_card(Machine& found, int ordinal) {
  cuda::Device handle = 0;
  OLDFLAME_DRIVER_CALL(cuDeviceGet, &handle, ordinal);
  DeviceInfo info = describe(handle);
  choose_kernels(info);
  if (found.cuda_version < kOldestCudaVersion) {
    throw std::runtime_error(fmt::format(
        "the driver of {} is older than 418, the oldest that Oldflame supports. Install branch {}.",
        info.name, cards::generation_of(info.capability).last_driver_branch));
  }
  found.devices.push_back(std::make_unique<Device>(handle, std::move(info)));
}

void discover(Machine& found) {
  load_driver(!settings().emulate.empty());
  found.emulated = driver::api().pair_images != nullptr;
  OLDFLAME_DRIVER_CALL(cuDriverGetVersion, &found.cuda_version);

  int count = 0;
  if (const cuda::Result result = driver::api().cuInit(0); result != cuda::Result::kNoDevice) {
    driver::check(result, "cuInit");
    OLDFLAME_DRIVER_CALL(cuDeviceGetCount, &count);
  }
  if (count == 0) found.problems.push_back(no_card_problem(found.cuda_version));
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    try {
      add_card(found, ordinal);
    } catch (const std::runtime_error& error) {
      found.problems.emplace_back(error.what());
    }
  }
}

}  // namespace

const Machine& machine() {
  // Never destroyed: at exit the driver may be gone before us, and hosts may still hold memory.
  static const Machine& instance = *[] {
    auto* found = new Machine;
    try {
      discover(*found);
    } catch (const std::exception& error) {
      found->problems.emplace_back(error.what());
    }
    return found;
  }();
  return instance;
}

std::filesystem::path library_folder() {
  namespace fs = std::filesystem;
  Dl_info info{};
  link_map* object = nullptr;
  dladdr1(reinterpret_cast<void*>(&library_folder), &info, reinterpret_cast<void**>(&object),
          RTLD_DL_LINKMAP);
  if (object != nullptr && object->l_name[0] != '\0') {
    return fs::weakly_canonical(fs::absolute(object->l_name)).parent_path();
  }
  return fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib" / "oldflame";
}

}  // namespace oldflame::runtime
