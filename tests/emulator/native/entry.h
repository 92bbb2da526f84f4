// What a kernel's library exports: a description of its parameters, and a call from untyped arguments.
#pragma once
#include "fibers.h"

namespace emulator {

struct Parameter { int bytes, kind; };
struct Signature {
    int most_threads, count;
    Parameter parameters[64];
};

// NumPy's letter for the kind of each type, with 'i' for every integer and pointer.
template <class T> constexpr int kind_of = __is_class(T) ? 'V' : 'i';
template <> constexpr int kind_of<float> = 'f';
template <> constexpr int kind_of<double> = 'f';

template <class... Parameters>
constexpr Signature describe(void (*)(Parameters...), int most_threads, int /* fewest blocks */ = 0) {
    return {most_threads, sizeof...(Parameters), {{sizeof(Parameters), kind_of<Parameters>}...}};
}

template <unsigned... places>
struct Places {
    template <class... Parameters>
    static EMULATOR_INLINE void call(void (*kernel)(Parameters...), void** arguments) {
        kernel(*static_cast<Parameters*>(arguments[places])...);
    }
};

template <class... Parameters>
EMULATOR_INLINE void call(void (*kernel)(Parameters...), void** arguments) {
    Places<__integer_pack(unsigned(sizeof...(Parameters)))...>::call(kernel, arguments);
}

}  // namespace emulator

#define EMULATOR_ENTRY(kernel, ...)                                                                 \
    extern "C" __attribute__((visibility("default"))) const emulator::Signature emulator_signature = \
        emulator::describe(kernel, __VA_ARGS__);                                                    \
    __attribute__((no_sanitize("thread", "undefined"))) void emulator::run_kernel(void** arguments) { \
        emulator::call(::kernel, arguments);                                                        \
    }
