// Puts the built loopback.cc into the program, so that no install has a third file to find.

asm(".pushsection .rodata\n"
    ".global gradsync_preload_begin, gradsync_preload_end\n"
    "gradsync_preload_begin:\n"
    ".incbin \"" GRADSYNC_PRELOAD
    "\"\n"
    "gradsync_preload_end:\n"
    ".popsection");
