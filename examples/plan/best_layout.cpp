// Asks an installed tutti for the best layout of Llama-3-70B on 512 H100s.

#include <iostream>
#include <tutti/tutti.hpp>

int main() {
  try {
    const tutti::Answer plan = tutti::plan(tutti::Value::object(
        {{"model", "llama-3-70b"}, {"cluster", "h100"}, {"gpus", 512}, {"seq_len", 8192}, {"global_batch", 1024}}));
    const tutti::Value& best = plan.data.at("layouts").as_array().at(0);
    std::cout << best.at("step_time_s").as_number() << " s a step with " << best.at("flags").as_string() << '\n';
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
