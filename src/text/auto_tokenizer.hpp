// A checkpoint's tokenizer as the AutoTokenizer of transformers 5 builds it.
#pragma once

#include <string>

#include "text/sentence_piece_proto.hpp"
#include "text/token_settings.hpp"
#include "text/tokenizer_class.hpp"

namespace retain::detail {

TokenizerDraft build_from_tokenizer_json(const SettingsFiles& files, const TokenizerClass& kind);

/// From a tokenizer.model of the BPE kind, for a class that has steps. `name` starts the messages.
TokenizerDraft build_from_pieces(const SentencePieceProto& proto, const std::string& name,
                                 const SettingsFiles& files, const TokenizerClass& kind);

}  // namespace retain::detail
