// Work that is queued on a card holds plain pointers to that card's memory and to pinned memory.
// They stay valid because freeing either first finishes the work, as a driver does. Keeping
// pageable memory alive is up to the caller.
#include "emulator/device/copies.hpp"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "emulator/settings.hpp"

namespace oldflame::emulator {
namespace {

constexpr uint64_t kBusPageBytes = 4096;

size_t span_of(const Rows& rows, size_t pitch) {
  size_t span = 0;
  if (__builtin_mul_overflow(rows.count - 1, pitch, &span) ||
      __builtin_add_overflow(span, rows.bytes, &span)) {
    refuse(Result::kInvalidValue, "{} rows do not fit in any memory", rows.count);
  }
  return span;
}

bool is_pinned(const Machine& machine, const std::byte* host, const Rows& rows) {
  if (host == nullptr) refuse(Result::kInvalidValue, "a pointer argument is null");
  return machine.is_pinned(host, span_of(rows, rows.host_pitch));
}

void write_rows(std::byte* card, const std::byte* host, const Rows& rows) {
  for (size_t i = 0; i < rows.count; ++i) {
    copy_complemented(card + i * rows.card_pitch, host + i * rows.host_pitch, rows.bytes);
  }
}

void read_rows(std::byte* host, const std::byte* card, const Rows& rows) {
  for (size_t i = 0; i < rows.count; ++i) {
    copy_complemented(host + i * rows.host_pitch, card + i * rows.card_pitch, rows.bytes);
  }
}

Context& owner_of(Machine& machine, cuda::DevicePtr address) {
  for (const Device& device : machine.devices()) {
    if (device.context && device.context->memory.space().near(address) != nullptr) {
      return *device.context;
    }
  }
  refuse(Result::kInvalidValue, "{:#x} is in no allocation of any card", address);
}

// Writes that an IOMMU sends elsewhere: the target keeps what it held, and nobody is told.
void copy_losing_pages(std::byte* target, const std::byte* source, cuda::DevicePtr to,
                       size_t bytes) {
  const uint64_t period = settings().peer_loss;
  for (size_t done = 0; done < bytes;) {
    const size_t piece = std::min(bytes - done, kBusPageBytes - (to + done) % kBusPageBytes);
    const bool lost = (to + done) / kBusPageBytes % period == period - 1;
    if (!lost) std::memcpy(target + done, source + done, piece);
    done += piece;
  }
}

}  // namespace

void upload(Machine& machine, cuda::Stream stream, cuda::DevicePtr to, const std::byte* from,
            const Rows& rows) {
  Context& context = machine.current();
  Stream& queue = context.ordered_stream(stream);
  if (rows.bytes == 0 || rows.count == 0) return;
  std::byte* const target = context.memory.find(to, span_of(rows, rows.card_pitch));
  // For its refusals of a bad range.
  std::ignore = is_pinned(machine, from, rows);
  ++machine.asked.copies;
  queue.push([=] { write_rows(target, from, rows); });
}

void download(Machine& machine, cuda::Stream stream, std::byte* to, cuda::DevicePtr from,
              const Rows& rows) {
  Context& context = machine.current();
  Stream& queue = context.ordered_stream(stream);
  if (rows.bytes == 0 || rows.count == 0) return;
  const std::byte* const source = context.memory.find(from, span_of(rows, rows.card_pitch));
  const bool pinned = is_pinned(machine, to, rows);
  ++machine.asked.copies;
  queue.push([=] { read_rows(to, source, rows); });
  // Drivers do block here, though they do not promise to.
  if (!pinned) machine.count_wait_for(queue.end());
}

void copy_rows(Machine& machine, cuda::Stream stream, const cuda::Copy2D& copy) {
  using enum cuda::MemoryType;
  const bool uploads = copy.from.type == kHost;
  const cuda::Copy2D::Side& host = uploads ? copy.from : copy.to;
  const cuda::Copy2D::Side& card = uploads ? copy.to : copy.from;
  if (host.type != kHost || card.type != kCard) {
    refuse(Result::kNotSupported, "the emulator copies rows only between the host and a card");
  }
  const auto offset_of = [&](const cuda::Copy2D::Side& side) {
    if (side.pitch < side.first_byte + copy.row_bytes || side.pitch > cuda::kMaxPitch) {
      refuse(Result::kInvalidValue, "a pitch of {} bytes does not suit rows of {}", side.pitch,
             copy.row_bytes);
    }
    return side.first_row * side.pitch + side.first_byte;
  };
  auto* const on_host = static_cast<std::byte*>(const_cast<void*>(host.host)) + offset_of(host);
  const cuda::DevicePtr on_card = card.card + offset_of(card);
  const Rows rows = {copy.row_bytes, copy.rows, card.pitch, host.pitch};
  if (uploads) return upload(machine, stream, on_card, on_host, rows);
  download(machine, stream, on_host, on_card, rows);
}

void copy_on_cards(Machine& machine, cuda::Stream stream, cuda::DevicePtr to, cuda::DevicePtr from,
                   size_t bytes) {
  Stream& queue = machine.current().ordered_stream(stream);
  if (bytes == 0) return;
  const auto find = [&machine, bytes](cuda::DevicePtr address) {
    return owner_of(machine, address).memory.find(address, bytes);
  };
  std::ignore = find(to);
  std::ignore = find(from);
  if (to != from && (to - from < bytes || from - to < bytes)) {
    refuse(Result::kInvalidValue, "the ranges overlap, which a card copies in no set order");
  }
  // Without peer access, a driver passes the bytes through host memory of its own.
  const Context& target = owner_of(machine, to);
  const Context& source = owner_of(machine, from);
  const bool direct = source.peers.contains(&target) || target.peers.contains(&source);
  ++machine.asked.copies;
  if (direct) machine.asked.direct_bytes += static_cast<int64_t>(bytes);
  // Found again when the copy runs, since another card's memory may have been freed by then.
  queue.push([=] {
    if (direct && settings().peer_loss != 0)
      return copy_losing_pages(find(to), find(from), to, bytes);
    std::memmove(find(to), find(from), bytes);
  });
}

}  // namespace oldflame::emulator
