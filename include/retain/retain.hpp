// The whole C++ API. Model, Stream, Sampler and the text classes link from retain::model, and the
// rest from retain::core.
#pragma once

#include "retain/attention.hpp"
#include "retain/error.hpp"
#include "retain/model.hpp"
#include "retain/retention.hpp"
#include "retain/sampler.hpp"
#include "retain/stream.hpp"
#include "retain/tokenizer.hpp"
