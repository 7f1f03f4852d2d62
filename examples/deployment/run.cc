// Call an exported library without Python: run ./model.so
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/module.h>

#include <iostream>

namespace ffi = tvm::ffi;

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: " << argv[0] << " LIBRARY\n";
    return 2;
  }
  float rows[2][4] = {{1, 2, 3, 4}, {4, 3, 2, 1}};
  int64_t shape[] = {2, 4}, strides[] = {4, 1};
  DLTensor input{rows, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, strides, 0};
  try {
    ffi::Module library = ffi::Module::LoadFromFile(argv[1]);
    ffi::Function model = library->GetFunction("main").value();
    ffi::Tensor output = model(&input).cast<ffi::Tensor>();
    const float* scores = static_cast<const float*>(output.data_ptr());
    for (int64_t i = 0; i < output.numel(); i++) {
      std::cout << scores[i] << ((i + 1) % output.size(1) ? " " : "\n");
    }
  } catch (const ffi::Error& error) {
    std::cerr << error.kind() << ": " << error.message() << "\n";
    return 1;
  }
}
