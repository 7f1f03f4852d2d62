/* The entry points of an exported library. They run on any processor, so that they can refuse one
   that the kernels would crash on. exporting.py defines the macros in capitals before it. */
#include <string.h>
#include <tvm/ffi/c_api.h>

#define HIDDEN __attribute__((visibility("hidden")))
#define PARAMETERS void *self, const TVMFFIAny *args, int32_t count, TVMFFIAny *result
#define QUOTED(text) #text
#define EXPANDED(macro) QUOTED(macro)

extern HIDDEN const TVMFFISafeCallType entries[];
extern HIDDEN char *linked_weights;
extern HIDDEN TVMFFISafeCallType (*find_linked)(const char *name);

/* On x86-64, code reaches only 2 GB of ordinary data, so the weights lie beyond all of that. */
#if defined(__x86_64__) && defined(__ELF__)
#define WEIGHTS_SECTION ".section .ldata, \"aw\""
#else
#define WEIGHTS_SECTION ".data"
#endif
__asm__(WEIGHTS_SECTION "\n.balign " EXPANDED(ALIGNMENT) "\n"
        EXPANDED(__USER_LABEL_PREFIX__) "weights: .incbin " WEIGHTS_FILE "\n.text");
extern HIDDEN char weights[];
static char *volatile weights_address = weights;

#if defined(__x86_64__)
#include <cpuid.h>
enum { EAX, EBX, ECX, EDX };

static unsigned cpuid(unsigned leaf, unsigned subleaf, int which) {
  unsigned found[4] = {0};
  __get_cpuid_count(leaf, subleaf, found + EAX, found + EBX, found + ECX, found + EDX);
  return found[which];
}
#endif

/* The packed functions that the module calls. One that no linked object file defines is null. */
#define DECLARE(name) extern __attribute__((weak, visibility("default"))) int __tvm_ffi_##name(PARAMETERS);
#define FIND(name) if (!strcmp(wanted, #name)) return __tvm_ffi_##name;
CALLED(DECLARE)

static TVMFFISafeCallType find(const char *wanted) {
  CALLED(FIND)
  return 0;
}

static char missing[1024];

static __attribute__((constructor)) void start(void) {
  linked_weights = weights_address;
  find_linked = find;
#define REQUIRE(feature, is_present) if (!(is_present)) strcat(missing, " " #feature);
  FEATURES(REQUIRE)
}

static int refuse(void) {
  TVMFFIErrorSetRaisedFromCStrParts("RuntimeError", (const char *[]){"this library " REFUSAL, missing, ". " ADVICE}, 3);
  return -1;
}

#define EXPORT(name, number) \
  TVM_FFI_DLL_EXPORT int __tvm_ffi_##name(PARAMETERS) { return *missing ? refuse() : entries[number](0, args, count, result); }
FUNCTIONS(EXPORT)

TVM_FFI_DLL_EXPORT int __tvm_ffi___tvmscript_manifest(PARAMETERS) {
  return *missing ? refuse() : TVMFFIStringFromByteArray(&(TVMFFIByteArray){MANIFEST, sizeof MANIFEST - 1}, result);
}
