// One of each thing that an extension can add from C++.
#include <tvm/ffi/cast.h>
#include <tvm/ffi/container/shape.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/reflection/registry.h>
#include <tvmscript/ir.h>

#include <atomic>
#include <new>
#include <vector>

namespace tvm_ext {

namespace ffi = tvm::ffi;

// A closure.
ffi::Function BindAdd(ffi::Function add, int64_t bound) {
  return ffi::Function::FromTyped([add, bound](int64_t value) { return add(bound, value); });
}

// IR, made in C++.
tvmscript::Expr SymAdd(tvmscript::Var a, tvmscript::Var b) { return a + b; }

// An object type.
struct IntVecObj : ffi::Object {
  std::vector<int64_t> items;
  TVM_FFI_DECLARE_OBJECT_INFO_FINAL("tvm_ext.IntVec", IntVecObj, ffi::Object);
};

void IntVecCreate(ffi::PackedArgs args, ffi::Any* result) {
  auto vec = ffi::make_object<IntVecObj>();
  for (int i = 0; i < args.size(); i++) vec->items.push_back(args[i].cast<int64_t>());
  *result = ffi::ObjectRef(std::move(vec));
}

int64_t IntVecGet(const IntVecObj* vec, int64_t index) {
  if (index < 0 || index >= std::ssize(vec->items)) {
    TVM_FFI_THROW(IndexError) << "no item " << index << " among " << vec->items.size();
  }
  return vec->items[index];
}

// A tensor with a field of its own. To all other code it is a plain tensor: here, a float32 scalar.
class InfoTensorObj : public ffi::TensorObj {
 public:
  explicit InfoTensorObj(int64_t info) : additional_info(info) {
    static_cast<DLTensor&>(*this) = {&element_, {kDLCPU, 0}, 0, {kDLFloat, 32, 1}, nullptr, nullptr, 0};
  }

  // All tensors share one type code, but each class has its own deleter.
  static const InfoTensorObj* Of(const ffi::Tensor& tensor) {
    static const auto ours = DeleterOf(ffi::make_object<InfoTensorObj>(0).get());
    const ffi::Object* object = static_cast<const ffi::ObjectRef&>(tensor).get();
    return DeleterOf(object) == ours ? static_cast<const InfoTensorObj*>(object) : nullptr;
  }

  const int64_t additional_info;

 private:
  static decltype(TVMFFIObject::deleter) DeleterOf(const ffi::Object* object) {
    return reinterpret_cast<const TVMFFIObject*>(object)->deleter;
  }

  alignas(8) float element_ = 0;
};

ffi::Tensor InfoTensor(int64_t info) { return ffi::Tensor(ffi::make_object<InfoTensorObj>(info)); }

int64_t AdditionalInfo(const ffi::Tensor& tensor) {
  const InfoTensorObj* found = InfoTensorObj::Of(tensor);
  if (!found) TVM_FFI_THROW(TypeError) << "expected an NDSubClass, not a plain tensor";
  return found->additional_info;
}

// The allocator of the device ext_dev, whose memory the processor must be able to address.
struct Allocator {
  static constexpr std::align_val_t kAlignment{64};
  static inline std::atomic<int64_t> bytes_in_use{0};

  void AllocData(DLTensor* tensor) {
    tensor->data = operator new(ffi::GetDataSize(*tensor), kAlignment);
    bytes_in_use += ffi::GetDataSize(*tensor);
  }

  void FreeData(DLTensor* tensor) {
    operator delete(tensor->data, kAlignment);
    bytes_in_use -= ffi::GetDataSize(*tensor);
  }
};

TVM_FFI_STATIC_INIT_BLOCK() {
  ffi::reflection::ObjectDef<IntVecObj>();
  ffi::reflection::GlobalDef()
      .def("tvm_ext.bind_add", BindAdd)
      .def("tvm_ext.sym_add", SymAdd)
      .def_packed("tvm_ext.ivec_create", IntVecCreate)
      .def("tvm_ext.ivec_get", IntVecGet)
      .def("tvm_ext.nd_create", InfoTensor)
      .def("tvm_ext.nd_is_subclass", [](ffi::Tensor tensor) { return InfoTensorObj::Of(tensor) != nullptr; })
      .def("tvm_ext.nd_additional_info", AdditionalInfo)
      .def("tvm_ext.nd_add", [](ffi::Tensor a, ffi::Tensor b) { return InfoTensor(AdditionalInfo(a) + AdditionalInfo(b)); })
      .def("tvm_ext.bytes_in_use", [] { return Allocator::bytes_in_use.load(); })
      .def("tvmscript.ext_dev.empty", [](ffi::Shape shape, DLDataType dtype, DLDevice device) {
        return ffi::Tensor::FromNDAlloc(Allocator(), shape, dtype, device);
      });
}

}  // namespace tvm_ext

// For T.call_extern.
extern "C" TVM_FFI_DLL_EXPORT float TVMTestAddOne(float value) { return value + 1; }

// For extract_ext_funcs: functions that stay out of the global registry.
extern "C" TVM_FFI_DLL_EXPORT int TVMExtDeclare(TVMFFIObjectHandle add) {
  TVM_FFI_SAFE_CALL_BEGIN();
  const auto declare = tvm::ffi::GetRef<tvm::ffi::Function>(static_cast<tvm::ffi::FunctionObj*>(add));
  declare("mul", tvm::ffi::Function::FromTyped([](int64_t a, int64_t b) { return a * b; }));
  TVM_FFI_SAFE_CALL_END();
}
