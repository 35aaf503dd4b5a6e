#include <half.h>
#include <onnxruntime_c_api.h>

#include "oldest_api.h"

static_assert(ORT_API_VERSION >= OLDEST_API, "'OrtLoraAdapter' does not name a type");

#if __INCLUDE_LEVEL__ > 0
extern const char built_as[] = "a unity build";
#else
extern const char built_as[] = "a plain build";
#endif

int api_version() { return ORT_API_VERSION; }
