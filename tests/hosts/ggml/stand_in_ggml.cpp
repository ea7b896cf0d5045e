// As much of a libggml-base as the plug-in needs to be loaded and to hand out a buffer. Its tables
// are those of API version 3, but for any number that a STAND_IN_* variable replaces.
#include <cstdint>
#include <cstdlib>

namespace {

size_t number(const char* variable, size_t usual) {
  const char* const text = std::getenv(variable);
  return text != nullptr ? std::strtoul(text, nullptr, 10) : usual;
}

uintptr_t call(void** object, size_t word) {
  return reinterpret_cast<uintptr_t (*)(void*)>(object[word])(object);
}

constexpr size_t kBufferSlots = 11;

struct BufferTable {
  void* slots[kBufferSlots];
};

struct Buffer {
  BufferTable table;
  void* type;
  void* context;
  size_t size;
};

}  // namespace

extern "C" {

const char* ggml_version() { return "0.26.0"; }
size_t ggml_tensor_overhead() { return number("STAND_IN_TENSOR_BYTES", 368); }
const char* ggml_op_name(int op) { return op == 0 ? "NONE" : "GLU"; }

void* ggml_backend_buft_get_device(void** type) { return type[8]; }
void* ggml_backend_buffer_get_type(void** buffer) { return buffer[kBufferSlots]; }
void* ggml_backend_get_device(void** stream) {
  return stream[1 + number("STAND_IN_STREAM_SLOTS", 16)];
}
void* ggml_backend_dev_backend_reg(void** device) { return device[15]; }

size_t ggml_backend_buft_get_alignment(void** type) {
  return call(type, number("STAND_IN_ALIGNMENT_SLOT", 3));
}
void ggml_backend_buft_is_host(void** type) { call(type, 7); }
void ggml_backend_buffer_reset(void** buffer) { call(buffer, 10); }
void ggml_backend_synchronize(void** stream) { call(stream, 1 + 7); }
void ggml_backend_graph_compute_async(void** stream) { call(stream, 1 + 12); }
void ggml_backend_event_wait(void** stream) { call(stream, 1 + 14); }
uintptr_t ggml_backend_dev_buffer_type(void** device) { return call(device, 6); }
void ggml_backend_dev_supports_op(void** device) { call(device, 9); }
void ggml_backend_dev_offload_op(void** device) { call(device, 11); }

Buffer* ggml_backend_buffer_init(void* type, BufferTable table, void* context, size_t size) {
  return new Buffer{table, type, context, size};
}
size_t ggml_backend_buffer_get_size(Buffer* buffer) { return buffer->size; }

// Bound by the plug-in, and called only for graphs.
void ggml_op_desc() { std::abort(); }
void ggml_type_name() { std::abort(); }
void ggml_nbytes() { std::abort(); }
void ggml_graph_n_nodes() { std::abort(); }
void ggml_graph_node() { std::abort(); }
void ggml_graph_nodes() { std::abort(); }
void ggml_backend_buffer_name() { std::abort(); }
void ggml_backend_buffer_get_usage() { std::abort(); }
void ggml_backend_buffer_is_host() { std::abort(); }
}
