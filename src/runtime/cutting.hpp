// A recurrent state cannot be cut back to a shorter prefix, but a list of keys can.
#pragma once

#include "model/stream_masks.hpp"

namespace retain::detail {

/// A stream of up to so many tokens holds the state after each of them. 0 unless the model has only
/// softmax attention, and no convolution.
Index longest_to_cut(const StreamMasks& masks);

/// Takes `stream`, which is at its start, to where `other` was after `tokens`, and makes room for
/// `room` in all. `other` has the same masks and is no longer than `longest_to_cut`. There are no
/// logits until `stream` has taken one more token.
void copy_start(Stream& stream, const Stream& other, Index tokens, Index room);

}  // namespace retain::detail
