project('random123')
headers = meson.current_source_dir() / 'include'
