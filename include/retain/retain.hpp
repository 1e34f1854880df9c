// The whole C++ API but for cuda.hpp and eigen.hpp. The operators link from retain::core, `check`
// from retain::check, and the rest from retain::model.
#pragma once

#include "retain/attention.hpp"
#include "retain/chat.hpp"
#include "retain/check.hpp"
#include "retain/error.hpp"
#include "retain/model.hpp"
#include "retain/retention.hpp"
#include "retain/sampler.hpp"
#include "retain/scorer.hpp"
#include "retain/session.hpp"
#include "retain/state_file.hpp"
#include "retain/stream.hpp"
#include "retain/tokenizer.hpp"
