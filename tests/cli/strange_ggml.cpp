// What the plug-in probes of a libggml-base, for a fork that has a known version number and one
// more slot in its streams.
#include <cstddef>

extern "C" {

const char* ggml_version() { return "0.12.0"; }
size_t ggml_tensor_overhead() { return 368; }
void* ggml_backend_buft_get_device(void** type) { return type[6]; }
void* ggml_backend_buffer_get_type(void** buffer) { return buffer[11]; }
void* ggml_backend_get_device(void** stream) { return stream[18]; }
void* ggml_backend_dev_backend_reg(void** device) { return device[15]; }
}
