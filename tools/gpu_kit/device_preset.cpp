// `device_preset NAME` prints the preset of the GPU that its driver calls NAME, or nothing if tutti has none.

#include <cstdio>

#include "cluster/device_spec.hpp"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  if (const tutti::DeviceSpec* preset = tutti::recognise_device(argv[1])) std::puts(preset->name.c_str());
}
