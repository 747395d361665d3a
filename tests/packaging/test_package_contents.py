import shutil
import subprocess

import pytest

from tools.packaging.copyright_file import build_copyright_text
from tools.packaging.page_size import find_misaligned_libraries

METADATA = "Metadata-Version: 2.4\nName: {name}\nVersion: 1.2\nLicense-Expression: MIT\nProject-URL: Source, https://example.org/{name}\n"


def install_distribution(directory, name, library):
    files = {
        f"{name}-1.2.dist-info/METADATA": METADATA.format(name=name),
        f"{name}-1.2.dist-info/licenses/LICENSE": f"The license text of {name}.",
        f"{name}.libs/{library}": "",
    }
    files[f"{name}-1.2.dist-info/RECORD"] = "".join(f"{path},,\n" for path in files)
    for path, text in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(text)


def test_copyright_text_lists_bundled_libraries_but_not_our_own_license(tmp_path):
    install_distribution(tmp_path, "video", "libx264-3d1f6fe9.so.165")
    install_distribution(tmp_path, "edgerecog", "libkernels.so")
    text = build_copyright_text(tmp_path)
    assert "video 1.2\n  License: MIT\n  Source: https://example.org/video\n" in text
    assert "x264 (libx264-3d1f6fe9.so.165)\n    License: GPL-2.0-or-later\n    Source: https://" in text
    assert "The license text of video." in text
    assert "edgerecog 1.2" not in text


def test_copyright_text_with_an_unlisted_library_fails(tmp_path):
    install_distribution(tmp_path, "video", "libunheard-0badc0de.so.1")
    with pytest.raises(LookupError, match="libunheard"):
        build_copyright_text(tmp_path)


def test_page_size_check_finds_only_the_library_linked_for_4_kb_pages(tmp_path):
    (tmp_path / "data").write_bytes(b"data")
    for page_bytes in (4096, 16384):
        options = ["-shared", "-z", f"max-page-size={page_bytes}", "-o", f"lib{page_bytes}.so"]
        subprocess.run([shutil.which("ld"), *options, "-b", "binary", "data"], cwd=tmp_path, check=True)
    assert find_misaligned_libraries(tmp_path) == [tmp_path / "lib4096.so"]
