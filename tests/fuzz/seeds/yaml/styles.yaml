a: &a {b: 0644, c: [yes, ~, 1.5e3, 2024-01-02, 1:30]}# c
? d
: - !!binary aGk=
  - <<: *a
  - |+
    e

  - >-
    f
  - "\'g\u00e9\n"# "c
  - 'h''\'
---
word word word word word word word word word word word word word word word word word word word word end
