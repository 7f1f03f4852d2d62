// The TensorFlow op that calls a packed function. It uses the C interface of tvm-ffi, which leaves
// the C++ standard to TensorFlow, and no header of CUDA, so that one source serves every build.
#include <tvm/ffi/c_api.h>
#include <tvm/ffi/extra/c_env_api.h>

#include <cstring>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "tensorflow/core/framework/allocation_description.pb.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "xla/stream_executor/stream.h"

namespace {

namespace tf = tensorflow;

struct Release {
  void operator()(void* object) const { TVMFFIObjectDecRef(object); }
};
using Reference = std::unique_ptr<void, Release>;

constexpr std::pair<tf::DataType, DLDataType> kDataTypes[] = {
    {tf::DT_FLOAT, {kDLFloat, 32, 1}}, {tf::DT_DOUBLE, {kDLFloat, 64, 1}},
    {tf::DT_HALF, {kDLFloat, 16, 1}},  {tf::DT_BFLOAT16, {kDLBfloat, 16, 1}},
    {tf::DT_INT8, {kDLInt, 8, 1}},     {tf::DT_UINT8, {kDLUInt, 8, 1}},
    {tf::DT_INT16, {kDLInt, 16, 1}},   {tf::DT_UINT16, {kDLUInt, 16, 1}},
    {tf::DT_INT32, {kDLInt, 32, 1}},   {tf::DT_UINT32, {kDLUInt, 32, 1}},
    {tf::DT_INT64, {kDLInt, 64, 1}},   {tf::DT_UINT64, {kDLUInt, 64, 1}},
    {tf::DT_BOOL, {kDLBool, 8, 1}},
};

absl::StatusOr<DLDataType> ToDLPack(tf::DataType dtype) {
  for (const auto& [theirs, ours] : kDataTypes) {
    if (theirs == dtype) return ours;
  }
  return absl::InvalidArgumentError("a packed function takes no tensor of " + tf::DataTypeString(dtype));
}

absl::Status RaisedError() {
  void* error = nullptr;
  TVMFFIErrorMoveFromRaised(&error);
  if (!error) return absl::UnknownError("a packed function failed without saying why");
  Reference owner(error);
  const TVMFFIErrorCell* cell = TVMFFIErrorGetCellPtr(error);
  std::string kind(cell->kind.data, cell->kind.size);
  std::string text = kind + ": " + std::string(cell->message.data, cell->message.size);
  if (kind == "MemoryError") return absl::ResourceExhaustedError(text);
  return kind == "ValueError" || kind == "TypeError" ? absl::InvalidArgumentError(text)
                                                     : absl::UnknownError(text);
}

// The result, if it is an object.
absl::StatusOr<Reference> Call(void* function, std::vector<TVMFFIAny>& args) {
  TVMFFIAny result{};
  if (TVMFFIFunctionCall(function, args.data(), args.size(), &result)) return RaisedError();
  return Reference(result.type_index >= kTVMFFIStaticObjectBegin ? result.v_ptr : nullptr);
}

TVMFFIAny Boxed(TVMFFITypeIndex type, const void* address) {
  TVMFFIAny value{};
  value.type_index = type;
  value.v_ptr = const_cast<void*>(address);
  return value;
}

// A shape, and after it the strides of a contiguous tensor.
std::vector<int64_t> WithStrides(std::vector<int64_t> sizes) {
  const int rank = sizes.size();
  sizes.resize(2 * rank);
  for (int64_t axis = rank - 1, stride = 1; axis >= 0; stride *= sizes[axis--]) sizes[rank + axis] = stride;
  return sizes;
}

// A tensor of TensorFlow's as DLPack describes it.
struct Borrowed {
  Borrowed(const tf::Tensor& tensor, DLDataType dtype, DLDevice device) {
    const int rank = tensor.dims();
    const auto shape = tensor.shape().dim_sizes();
    sizes = WithStrides({shape.begin(), shape.end()});
    view = {tensor.data(), device, rank, dtype, sizes.data(), sizes.data() + rank, 0};
  }

  std::vector<int64_t> sizes;
  DLTensor view;
};

// The memory of a returned tensor, which TensorFlow keeps without a copy.
class Adopted : public tf::TensorBuffer {
 public:
  Adopted(Reference tensor, void* data, size_t bytes)
      : TensorBuffer(data), tensor_(std::move(tensor)), bytes_(bytes) {}

  size_t size() const override { return bytes_; }
  TensorBuffer* root_buffer() override { return this; }
  bool OwnsMemory() const override { return false; }
  void FillAllocationDescription(tf::AllocationDescription* description) const override {
    description->set_requested_bytes(bytes_);
  }

 private:
  Reference tensor_;
  size_t bytes_;
};

// While it lives, what this thread allocates through tvm-ffi comes from TensorFlow, which reserves
// nearly all of a GPU's memory. The tensors may outlive the op, as weights and results do.
class Lender {
 public:
  Lender(tf::Allocator* allocator, DLDevice device)
      : allocator_(allocator), device_(device), outer_(std::exchange(current_, this)) {
    TVMFFIEnvSetDLPackManagedTensorAllocator(Lend, 0, &before_);
  }
  ~Lender() {
    TVMFFIEnvSetDLPackManagedTensorAllocator(before_, 0, nullptr);
    current_ = outer_;
  }

 private:
  struct Loan {
    tf::Tensor memory;
    std::vector<int64_t> sizes;
    DLManagedTensorVersioned managed;
  };

  static int Lend(DLTensor* wanted, DLManagedTensorVersioned** out, void* errors,
                  void (*raise)(void*, const char*, const char*)) {
    const DLDevice device = wanted->device;
    if (device.device_type != current_->device_.device_type || device.device_id != current_->device_.device_id) {
      return raise(errors, "ValueError", "TensorFlow lends memory only on the op's own device"), -1;
    }
    int64_t bits = wanted->dtype.bits * wanted->dtype.lanes;
    for (int axis = 0; axis < wanted->ndim; axis++) bits *= wanted->shape[axis];
    auto loan = std::make_unique<Loan>();
    loan->memory = tf::Tensor(current_->allocator_, tf::DT_UINT8, {(bits + 7) / 8});
    if (!loan->memory.IsInitialized()) return raise(errors, "MemoryError", "TensorFlow is out of memory"), -1;
    loan->sizes = WithStrides({wanted->shape, wanted->shape + wanted->ndim});
    int64_t* sizes = loan->sizes.data();
    loan->managed = {{DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
                     loan.get(),
                     [](DLManagedTensorVersioned* self) { delete static_cast<Loan*>(self->manager_ctx); },
                     0,
                     {loan->memory.data(), device, wanted->ndim, wanted->dtype, sizes, sizes + wanted->ndim, 0}};
    *out = &loan.release()->managed;
    return 0;
  }

  static inline thread_local Lender* current_;  // tvm-ffi passes an allocator no context.
  tf::Allocator* allocator_;
  DLDevice device_;
  Lender* outer_;
  DLPackManagedTensorAllocator before_ = nullptr;
};

class CpuKernel : public tf::OpKernel {
 public:
  explicit CpuKernel(tf::OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("path", &path_));
    OP_REQUIRES_OK(context, context->GetAttr("digest", &digest_));
    OP_REQUIRES_OK(context, context->GetAttr("function_name", &name_));
    OP_REQUIRES_OK(context, context->GetAttr("returns_output", &returns_output_));
  }

  void Compute(tf::OpKernelContext* context) override { OP_REQUIRES_OK(context, Run(context, {kDLCPU, 0})); }

 protected:
  absl::Status Run(tf::OpKernelContext* context, DLDevice device) {
    TF_RETURN_IF_ERROR(FindFunction());
    const int count = context->num_inputs() - 1;
    const auto dims = context->input(count).flat<int64_t>();
    tf::TensorShape shape;
    TF_RETURN_IF_ERROR(tf::TensorShapeUtils::MakeShape(dims.data(), dims.size(), &shape));
    tf::Tensor* output = nullptr;
    if (!returns_output_) TF_RETURN_IF_ERROR(context->allocate_output(0, shape, &output));

    std::vector<Borrowed> tensors;
    std::vector<TVMFFIAny> args;
    tensors.reserve(count + 1);  // The arguments point into it.
    for (int at = 0; at < count + !returns_output_; at++) {
      const tf::Tensor& tensor = at < count ? context->input(at) : *output;
      const auto dtype = ToDLPack(tensor.dtype());
      TF_RETURN_IF_ERROR(dtype.status());
      args.push_back(Boxed(kTVMFFIDLTensorPtr, &tensors.emplace_back(tensor, *dtype, device).view));
    }
    const Lender lender(context->device()->GetAllocator({}), device);
    auto result = Call(function_.get(), args);
    return result.ok() && returns_output_ ? Adopt(context, *std::move(result), shape) : result.status();
  }

 private:
  // Only a kernel's first run asks, so only that one needs Python's lock.
  absl::Status FindFunction() {
    std::lock_guard<std::mutex> lock(mutex_);
    if (function_) return absl::OkStatus();
    constexpr char kFinder[] = "tvmscript.tf_op.find";
    const TVMFFIByteArray key{kFinder, sizeof kFinder - 1};
    void* finder = nullptr;
    if (TVMFFIFunctionGetGlobal(&key, &finder)) return RaisedError();
    if (!finder) return absl::FailedPreconditionError("import tvmscript.contrib.tf_op first");
    std::vector<TVMFFIAny> args;
    for (const std::string* text : {&path_, &digest_, &name_}) args.push_back(Boxed(kTVMFFIRawStr, text->c_str()));
    auto found = Call(Reference(finder).get(), args);
    if (found.ok()) function_ = *std::move(found);
    return found.status();
  }

  absl::Status Adopt(tf::OpKernelContext* context, Reference result, const tf::TensorShape& shape) {
    if (!result || TVMFFIObjectGetTypeIndex(result.get()) != kTVMFFITensor) {
      return absl::InvalidArgumentError(name_ + " must return one tensor");
    }
    const DLTensor& found = *TVMFFITensorGetDLTensorPtr(result.get());
    const tf::DataType dtype = output_type(0);
    const auto wanted = ToDLPack(dtype);
    TF_RETURN_IF_ERROR(wanted.status());
    if (std::memcmp(&found.dtype, &*wanted, sizeof found.dtype)) {
      return absl::InvalidArgumentError(name_ + " returned another dtype than output_dtype, " + tf::DataTypeString(dtype));
    }
    const tf::TensorShape found_shape(absl::Span<const int64_t>(found.shape, found.ndim));
    if (found_shape != shape) {
      return absl::InvalidArgumentError(name_ + " returned the shape " + found_shape.DebugString() +
                                        ", but output_shape is " + shape.DebugString());
    }
    for (int64_t axis = found.ndim - 1, stride = 1; found.strides && axis >= 0; stride *= found.shape[axis--]) {
      if (found.shape[axis] > 1 && stride && found.strides[axis] != stride) {
        return absl::InvalidArgumentError(name_ + " returned a tensor that is not contiguous");
      }
    }
    void* data = static_cast<char*>(found.data) + found.byte_offset;
    const size_t bytes = shape.num_elements() * tf::DataTypeSize(dtype);
    tf::core::RefCountPtr<tf::TensorBuffer> buffer(new Adopted(std::move(result), data, bytes));
    tf::Tensor output(dtype, shape, buffer.get());
    if (!output.IsAligned()) return absl::InvalidArgumentError(name_ + " returned memory that is not aligned");
    context->set_output(0, std::move(output));
    return absl::OkStatus();
  }

  std::string path_, digest_, name_;
  bool returns_output_;
  std::mutex mutex_;
  Reference function_;
};

// Compiled code launches on the stream that tvm-ffi holds for this thread.
class GpuKernel : public CpuKernel {
 public:
  using CpuKernel::CpuKernel;

  void Compute(tf::OpKernelContext* context) override {
    const int index = context->device()->tensorflow_accelerator_device_info()->gpu_id;
    void* stream = context->op_device_context()->stream()->platform_specific_handle().stream;
    void* before = nullptr;
    OP_REQUIRES(context, !TVMFFIEnvSetStream(kDLCUDA, index, stream, &before), RaisedError());
    const absl::Status status = Run(context, {kDLCUDA, index});
    TVMFFIEnvSetStream(kDLCUDA, index, before, nullptr);
    OP_REQUIRES_OK(context, status);
  }
};

// Saved models hold these names, so they never change, and a new attribute needs a default.
REGISTER_OP("TvmscriptCall")
    .Input("arguments: argument_dtypes")
    .Input("output_shape: int64")
    .Output("output: output_dtype")
    .Attr("argument_dtypes: list(type) >= 0")
    .Attr("output_dtype: type")
    .Attr("path: string")
    .Attr("digest: string")
    .Attr("function_name: string")
    .Attr("returns_output: bool")
    .SetDoNotOptimize()  // Folding would run it while a graph is being rewritten.
    .SetShapeFn([](tf::shape_inference::InferenceContext* context) {
      tf::shape_inference::ShapeHandle shape;
      TF_RETURN_IF_ERROR(context->MakeShapeFromShapeTensor(context->num_inputs() - 1, &shape));
      context->set_output(0, shape);
      return absl::OkStatus();
    });

REGISTER_KERNEL_BUILDER(Name("TvmscriptCall").Device(tf::DEVICE_CPU), CpuKernel);
REGISTER_KERNEL_BUILDER(Name("TvmscriptCall").Device(tf::DEVICE_GPU).HostMemory("output_shape"), GpuKernel);

}  // namespace
