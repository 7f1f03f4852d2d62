// Packed functions as C++ uses them. test_packed.py runs each CASE, and calls the helpers.
#include <tvm/ffi/container/array.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/dtype.h>
#include <tvm/ffi/extra/module.h>
#include <tvm/ffi/reflection/registry.h>
#include <tvm/ffi/rvalue_ref.h>
#include <tvmscript/ir.h>

#include <cstdlib>
#include <functional>
#include <thread>

using namespace tvm::ffi;
using tvmscript::Expr, tvmscript::IntImm, tvmscript::Node, tvmscript::PrimExpr, tvmscript::Var;

#define EXPECT(...) TVM_FFI_ICHECK((__VA_ARGS__))
#define CASE(name)                           \
  void name();                               \
  TVM_FFI_DLL_EXPORT_TYPED_FUNC(name, name); \
  void name()

namespace {

struct Heap {
  void AllocData(DLTensor* tensor) { tensor->data = std::malloc(GetDataSize(*tensor)); }
  void FreeData(DLTensor* tensor) { std::free(tensor->data); }
};

Tensor Scalar() { return Tensor::FromNDAlloc(Heap(), {}, {kDLFloat, 32, 1}, {kDLCPU, 0}); }

Function Identity() {
  return Function::FromPacked([](PackedArgs args, Any* result) { *result = args[0]; });
}

// Calls its first argument with the others.
Function Caller() {
  return Function::FromPacked(
      [](PackedArgs args, Any* result) { args[0].cast<Function>().CallPacked(args.Slice(1), result); });
}

struct TextModule : ModuleObj {
  const char* kind() const final { return "text"; }
  Optional<Function> GetFunction(const String& name) final {
    return name == "same" ? Optional<Function>(Identity()) : std::nullopt;
  }
};

template <typename Body>
std::string FailureOf(Body body) {
  try {
    body();
  } catch (const Error& error) {
    return error.kind() + ": " + error.message();
  }
  return "";
}

// An object keeps its own type code and identity, also when it is passed as a plain ObjectRef.
template <typename T, typename Other>
void ExpectKeepsItsType(const T& object, int32_t code) {
  for (const Any& held : {Any(object), Any(ObjectRef(object))}) {
    EXPECT(held.type_index() == code);
    EXPECT(held.cast<T>().same_as(object) && held.cast<ObjectRef>().same_as(object));
    EXPECT(!held.try_cast<PrimExpr>() && !held.try_cast<Other>());
  }
  const Function inspect = Function::FromPacked([&](PackedArgs args, Any*) {
    EXPECT(args[0].type_index() == code && args[0].cast<T>().same_as(object));
    EXPECT(args[1].type_index() == kTVMFFINone && !args[1].cast<ObjectRef>().defined());
    EXPECT(!args[1].cast<Optional<Tensor>>().has_value() && !args[1].cast<Optional<Module>>().has_value());
    EXPECT(!args[1].cast<Optional<Array<Tensor>>>().has_value());
  });
  inspect(object, ObjectRef());
  inspect(ObjectRef(object), Optional<T>());
}

}  // namespace

CASE(case_numbers_and_handles) {
  char byte;
  DLTensor bare{};
  const Function function = Function::FromPacked([&](PackedArgs args, Any* result) {
    EXPECT(args.size() == 3);
    EXPECT(args[0].type_index() == kTVMFFIFloat && args[0].cast<double>() == 2.5);
    EXPECT(args[1].type_index() == kTVMFFIDLTensorPtr && args[1].cast<DLTensor*>() == &bare);
    EXPECT(args[2].type_index() == kTVMFFIOpaquePtr && args[2].cast<void*>() == &byte);
    *result = Var("made");
  });
  EXPECT(function(2.5, &bare, static_cast<void*>(&byte)).cast<Var>().name() == "made");
}

CASE(case_node_identity) {
  const Var var;
  const Function function = Function::FromPacked([&](PackedArgs args, Any* result) {
    EXPECT(args.size() == 1 && args[0].as<ObjectRef>());
    EXPECT(args[0].cast<Var>().same_as(var));
    *result = args[0].cast<Var>();
  });
  EXPECT(function(var).cast<Var>().same_as(var) && !Var().same_as(var));
  EXPECT(Function::GetGlobalRequired("test.python_identity")(var).cast<Var>().same_as(var));
}

CASE(case_tensor_counts) {
  const Tensor tensor = Scalar();
  EXPECT(tensor.use_count() == 1);
  for (const Function& forward : {Identity(), Function::GetGlobalRequired("test.python_identity")}) {
    const Tensor back = Function::FromPacked([&](PackedArgs args, Any* result) {
                          const Tensor held = args[0].cast<Tensor>();
                          EXPECT(held.same_as(tensor) && tensor.use_count() == 2);
                          EXPECT(args[0].cast<DLTensor*>() == tensor.GetDLTensorPtr());
                          *result = forward(held);
                        })(tensor).cast<Tensor>();
    EXPECT(back.same_as(tensor) && tensor.use_count() == 2);
  }
  EXPECT(tensor.use_count() == 1);
}

CASE(case_strings) {
  for (const char* text : {"short", "too long to be kept inside the value"}) {
    const Function function = Function::FromPacked([&](PackedArgs args, Any* result) {
      EXPECT(args[0].cast<std::string>() == text && args[0].cast<String>() == text);
      *result = args[0].cast<std::string>();
    });
    EXPECT(function(text).cast<String>() == text && function(String(text)).cast<std::string>() == text);
  }
}

CASE(case_functions_as_arguments) {
  const Function twice = Function::FromTyped([](int value) { return 2 * value; });
  EXPECT(Caller()(twice, 4).cast<int>() == 8);
  EXPECT(Identity()(7, 9).cast<int>() == 7);
  const Function reassigning = Function::FromPacked([&](PackedArgs args, Any* result) {
    *result = args[0];
    *result = twice(args[0].cast<Function>()(args[1]));
  });
  EXPECT(reassigning(twice, 5).cast<int>() == 20 && twice.use_count() == 1);
}

CASE(case_int_as_expression) {
  const Function successor = Function::FromTyped([](PrimExpr value) { return value.as<IntImm>()->value() + 1; });
  EXPECT(Caller()(successor, 41).cast<int>() == 42);
  EXPECT(AnyView(1.5).cast<Expr>().kind() == "FloatImm" && !AnyView(1.5).try_cast<IntImm>());
  EXPECT(!AnyView(1).try_cast<Var>() && !AnyView("text").try_cast<Expr>());
}

CASE(case_dtypes) {
  const Function parsed = Function::FromTyped([](DLDataType dtype) { return dtype; });
  EXPECT(parsed("int32").cast<DLDataType>() == DLDataType{kDLInt, 32, 1});
  EXPECT(parsed("float").cast<DLDataType>() == DLDataType{kDLFloat, 32, 1});
  EXPECT(Identity()("float32x2").cast<DLDataType>() == DLDataType{kDLFloat, 32, 2});
}

CASE(case_higher_order) {
  using Unary = TypedFunction<int(int)>;
  using Binary = TypedFunction<int(int, int)>;
  TypedFunction<Unary(Binary, int)> curry;
  curry = [](Binary function, int first) -> Unary { return [=](int second) { return function(first, second); }; };
  const Binary subtract = [](int a, int b) { return a - b; };
  EXPECT(curry(subtract, 10)(3) == 7);
  const Function erased = curry(subtract, 10);
  EXPECT(erased(4).cast<int>() == 6);
  EXPECT(curry.packed()(subtract, 10).cast<Unary>()(5) == 5);
}

CASE(case_deduced_signatures) {
  const auto lambda = [](Var var) { return var.name(); };
  using tvm::ffi::detail::FunctionInfo;
  static_assert(std::is_same_v<FunctionInfo<TypedFunction<int(float)>>::FType, int(float)>);
  static_assert(std::is_same_v<FunctionInfo<decltype(lambda)>::FType, std::string(Var)>);
  static_assert(std::is_same_v<FunctionInfo<std::function<void(float)>>::FType, void(float)>);
  const std::string failure = FailureOf([&] { Function::FromTyped(lambda)(IntImm("int64", 1)); });
  EXPECT(failure.find("Expected `Var` but got `IntImm`") != std::string::npos) << failure;
}

CASE(case_object_conversion) {
  EXPECT(Any(ObjectRef()).type_index() == kTVMFFINone);
  ExpectKeepsItsType<Tensor, Module>(Scalar(), kTVMFFITensor);
  ExpectKeepsItsType<Module, Tensor>(Function::GetGlobalRequired("test.text_module")().cast<Module>(), kTVMFFIModule);
}

CASE(case_moved_arguments) {
  const Function code_of = Function::FromPacked([](PackedArgs args, Any* result) { *result = args[0].type_index(); });
  EXPECT(code_of(RValueRef(Var())).cast<int>() == kTVMFFIObjectRValueRef);
  const Function owns_var = Function::FromTyped([](RValueRef<Var> var) { return (*std::move(var)).unique(); });
  const Function owns_expr = Function::FromTyped([](RValueRef<PrimExpr> expr) { return (*std::move(expr)).unique(); });
  for (const Function& owns : {owns_var, owns_expr}) {
    Var var("x");
    EXPECT(!owns(var).cast<bool>() && var.unique());
    EXPECT(owns(RValueRef(std::move(var))).cast<bool>() && !var.defined());
  }
  EXPECT(owns_expr(1).cast<bool>());
}

CASE(case_making_and_reading_nodes) {
  const Var n("n", "int64");
  const Expr sum = n * 2 + IntImm("int64", 3);
  EXPECT(sum.kind() == "Add" && sum.is_a("BinaryOp") && !sum.as<Var>());
  EXPECT(sum.dtype() == DLDataType{kDLInt, 64, 1});
  EXPECT(sum.field("a").field<Var>("a").same_as(n) && sum.field<IntImm>("b").value() == 3);
  EXPECT(tvmscript::StructuralEqual(sum, Node::Make("Add", sum.field("a"), sum.field("b"))));
  EXPECT(!tvmscript::StructuralEqual(sum, n - 3));
  EXPECT(tvmscript::Apply("//", n, 4).script().find("n // ") != std::string::npos);
  EXPECT(FailureOf([] { Node::Make("Addd"); }).starts_with("IRError: there is no node 'Addd'"));
  EXPECT(FailureOf([&] { sum.field("c"); }).starts_with("AttributeError"));
}

CASE(case_nodes_on_another_thread) {
  std::string name;
  std::thread([&] { name = Var("far").name(); }).join();
  EXPECT(name == "far");
}

TVM_FFI_STATIC_INIT_BLOCK() {
  reflection::GlobalDef()
      .def("test.text_module", [] { return Module(make_object<TextModule>()); })
      .def("test.identity", Identity)
      .def("test.caller", Caller)
      .def("test.failure_of", [](Function function) { return FailureOf(function); })
      .def("test.throw", [](std::string kind, std::string message) { throw Error(kind, message, ""); })
      .def("test.use_count", [](AnyView object) { return object.cast<const Object*>()->use_count(); })
      .def("test.same_node", [](Node a, Node b) { return a.same_as(b); })
      .def("test.plus_one", [](Expr value) { return value + 1; })
      .def("test.call_in", [](Module module, String name, Any arg) { return module->GetFunction(name).value()(arg); });
}
