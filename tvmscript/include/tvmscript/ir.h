// IR nodes for C++, on top of tvm-ffi. The nodes live in Python, so this works in any library that
// a process with tvmscript has loaded, on any thread. Mistakes throw tvm::ffi::Error.
#ifndef TVMSCRIPT_IR_H_
#define TVMSCRIPT_IR_H_

#include <tvm/ffi/any.h>
#include <tvm/ffi/function.h>
#include <tvm/ffi/string.h>

#include <optional>
#include <string>
#include <type_traits>
#include <utility>

namespace tvmscript {

namespace ffi = tvm::ffi;

namespace detail {

template <typename... Args>
ffi::Any Ask(const char* question, Args&&... args) {
  return ffi::Function::GetGlobalRequired(std::string("tvmscript.ir.") + question)(std::forward<Args>(args)...);
}

// The object in which tvm-ffi holds a reference to one of Python's.
struct PythonObj : ffi::Object, TVMFFIOpaqueObjectCell {
  static constexpr int32_t _type_index = kTVMFFIOpaquePyObject;
  static constexpr bool _type_final = true;
  TVM_FFI_DECLARE_OBJECT_INFO_STATIC(ffi::StaticTypeKey::kTVMFFIOpaquePyObject, PythonObj, ffi::Object);
};

}  // namespace detail

// A counted reference to an immutable node. Kinds and fields have their names in Python.
class Node : public ffi::ObjectRef {
 public:
  static constexpr const char* kKind = "Node";
  static constexpr bool _type_is_nullable = false;
  using ContainerType = detail::PythonObj;

  explicit Node(ffi::UnsafeInit tag) : ObjectRef(tag) {}

  // Node::Make("Select", condition, a, b)
  template <typename T = Node, typename... Fields>
  static T Make(const char* kind, Fields&&... fields) {
    return detail::Ask("make", kind, std::forward<Fields>(fields)...).template cast<T>();
  }

  // sum.field<PrimExpr>("a"). A tuple is an ffi::Array.
  template <typename T = Node>
  T field(const char* name) const {
    return detail::Ask("field", AsObject(), name).template cast<T>();
  }

  std::string kind() const { return detail::Ask("kind", AsObject()).cast<std::string>(); }
  bool is_a(const char* kind) const { return detail::Ask("is_a", AsObject(), kind).cast<bool>(); }
  std::string script() const { return detail::Ask("script", AsObject()).cast<std::string>(); }

  template <typename T>
  std::optional<T> as() const {
    return ffi::AnyView(AsObject()).try_cast<T>();
  }

  // A node gets a new holder each time that it leaves Python, so we compare what is held.
  bool same_as(const Node& other) const { return identity() == other.identity(); }
  const void* identity() const { return defined() ? static_cast<const ContainerType*>(get())->handle : nullptr; }

 private:
  const ffi::ObjectRef& AsObject() const { return *this; }
};

}  // namespace tvmscript

// A parameter of one of these types checks the node's kind.
namespace tvm::ffi {

template <typename T>
  requires std::is_base_of_v<tvmscript::Node, T>
inline constexpr bool use_default_type_traits_v<T> = false;

template <typename T>
struct TypeTraits<T, std::enable_if_t<std::is_base_of_v<tvmscript::Node, T>>> : ObjectRefTypeTraitsBase<T> {
  static bool CheckAnyStrict(const TVMFFIAny* value) {
    if (value->type_index != kTVMFFIOpaquePyObject) return false;
    return tvmscript::detail::Ask("is_a", AnyView::CopyFromTVMFFIAny(*value), T::kKind).template cast<bool>();
  }

  // A number converts to its literal.
  static std::optional<T> TryCastFromAnyView(const TVMFFIAny* value) {
    if (CheckAnyStrict(value)) return ObjectRefTypeTraitsBase<T>::CopyFromAnyViewAfterCheck(value);
    const int32_t type = value->type_index;
    if (type != kTVMFFIInt && type != kTVMFFIFloat && type != kTVMFFIBool) return std::nullopt;
    return tvmscript::detail::Ask("literal", AnyView::CopyFromTVMFFIAny(*value)).template try_cast<T>();
  }

  static std::string GetMismatchTypeInfo(const TVMFFIAny* value) {
    if (value->type_index != kTVMFFIOpaquePyObject) return TypeTraitsBase::GetMismatchTypeInfo(value);
    return tvmscript::detail::Ask("kind", AnyView::CopyFromTVMFFIAny(*value)).template cast<std::string>();
  }

  static std::string TypeStr() { return T::kKind; }
};

}  // namespace tvm::ffi

namespace tvmscript {

// Any expression. Other classes are declared as these are: a kind, and what is convenient.
class Expr : public Node {
 public:
  static constexpr const char* kKind = "Expr";
  using Node::Node;

  template <typename Number>
    requires std::is_arithmetic_v<Number>
  Expr(Number value) : Node(detail::Ask("literal", value).template cast<Node>()) {}

  DLDataType dtype() const { return field<DLDataType>("dtype"); }

 protected:
  explicit Expr(Node made) : Node(std::move(made)) {}
};

using PrimExpr = Expr;  // Scalars and tensors share their variables and operators.

class Var : public Expr {
 public:
  static constexpr const char* kKind = "Var";
  explicit Var(ffi::UnsafeInit tag) : Expr(tag) {}
  explicit Var(const std::string& name = "v", const std::string& dtype = "int32") : Expr(Make(kKind, name, dtype)) {}

  std::string name() const { return field<std::string>("name"); }
};

class IntImm : public Expr {
 public:
  static constexpr const char* kKind = "IntImm";
  explicit IntImm(ffi::UnsafeInit tag) : Expr(tag) {}
  IntImm(const std::string& dtype, int64_t value) : Expr(Make(kKind, dtype, value)) {}

  int64_t value() const { return field<int64_t>("value"); }
};

// Python's operator `symbol`, with its promotion and folding: Apply("//", a, 2).
template <typename... Operands>
Expr Apply(const char* symbol, const Operands&... operands) {
  return detail::Ask("apply", symbol, operands...).template cast<Expr>();
}

inline Expr operator+(const Expr& a, const Expr& b) { return Apply("+", a, b); }
inline Expr operator-(const Expr& a, const Expr& b) { return Apply("-", a, b); }
inline Expr operator*(const Expr& a, const Expr& b) { return Apply("*", a, b); }

inline bool StructuralEqual(const Node& a, const Node& b) {
  return detail::Ask("structural_equal", a, b).cast<bool>();
}

}  // namespace tvmscript

#endif  // TVMSCRIPT_IR_H_
