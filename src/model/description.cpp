#include "model/description.hpp"

#include "core/fail.hpp"
#include "ops/attention_plan.hpp"

namespace retain::detail {

Description with_mask(Description model, Mask mask, Index block) {
  validate(AttentionOptions{mask, block}, 1);
  bool has_attention = false;
  for (Layer& layer : model.layers) {
    const Attention* attention = layer.mixer.attention();
    if (attention == nullptr) continue;
    has_attention = true;
    AttentionOptions options = attention->options();
    options.mask = mask;
    options.block = block;
    layer.mixer.op = Attention(attention->spec(), options);
  }
  require(
      has_attention || mask == Mask::causal,
      "a window or blocks need softmax attention, but all of this model's layers are retention");
  if (!model.before_masking) {
    model.before_masking = std::make_shared<const Architecture>(model.architecture);
  }
  model.architecture = *model.before_masking;
  model.architecture.set_mask(mask, block);
  return model;
}

}  // namespace retain::detail
