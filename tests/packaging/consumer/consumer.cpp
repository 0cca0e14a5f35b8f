// Records through the installed writer, and reads the result back.

#include <tensortap/reader.h>
#include <tensortap/recorder.h>

#include <iostream>
#include <string_view>

static_assert(std::string_view(TENSORTAP_WRITER_PATH).ends_with("/bin/tensortap-writer"));

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  tensortap::Recorder recorder(argv[1], {},
                               {{"run.if_exists", "overwrite"}, {"ring.size", "1MiB"}});
  recorder.log("loss", 0.25, 7);
  recorder.close();

  const auto record = tensortap::Reader(argv[1]).load("loss", 7);
  if (record && record->values<double>()[0] == 0.25) return 0;
  std::cerr << "the logged number did not come back\n";
  return 1;
}
