// What a shared library exports.
#pragma once

#define RETAIN_API __attribute__((visibility("default")))
/// For a private member of an exported class.
#define RETAIN_INTERNAL __attribute__((visibility("hidden")))
