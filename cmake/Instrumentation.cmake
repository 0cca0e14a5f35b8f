# Sanitizers and fuzzing, which apply to a whole build tree.

if(TENSORTAP_SANITIZE)
  add_compile_options(-fsanitize=${TENSORTAP_SANITIZE} -fno-sanitize-recover=all -g1
                      -fno-omit-frame-pointer)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${TENSORTAP_SANITIZE})
endif()
if(TENSORTAP_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()
