// The whole C++ API but for cuda.hpp, eigen.hpp and pull.hpp. The operators link from retain::core,
// checks, cases and resolution from retain::check, and the rest from retain::model.
#pragma once

#include "retain/attention.hpp"
#include "retain/case.hpp"
#include "retain/chat.hpp"
#include "retain/check.hpp"
#include "retain/convert.hpp"
#include "retain/error.hpp"
#include "retain/files.hpp"
#include "retain/inspect.hpp"
#include "retain/model.hpp"
#include "retain/openai.hpp"
#include "retain/resolution.hpp"
#include "retain/retention.hpp"
#include "retain/sampler.hpp"
#include "retain/scorer.hpp"
#include "retain/session.hpp"
#include "retain/state_file.hpp"
#include "retain/stream.hpp"
#include "retain/tokenizer.hpp"
