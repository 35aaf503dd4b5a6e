# Cross-compiles ONNX Runtime and genai for a Jetson, and adds the wheels to an index on GitHub Pages.
# Copy it to .github/workflows/ in your fork of edgebuild, create an empty branch named gh-pages, and serve that branch.
name: Publish wheels

on:
  workflow_dispatch:
    inputs:
      target:
        description: A named target, or a target file in the repository
        default: orin-jp6.2

permissions:
  contents: write

# Two runs must not push to the branch at once.
concurrency: publish-wheels

jobs:
  publish:
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    env:
      TARGET: ${{ inputs.target }}
    steps:
      - name: Make room for NVIDIA's images
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc /opt/hostedtoolcache/CodeQL
      - uses: actions/checkout@v4
      - name: Get the wheels that are published already
        uses: actions/checkout@v4
        with:
          ref: gh-pages
          path: site
      - name: Install edgebuild
        run: pipx install .
      - name: Build
        run: edgebuild cross --target "$TARGET" --register-binfmt
      - name: Add the wheels to the index
        run: edgebuild publish --target "$TARGET" --output site
      # GitHub refuses a file of more than 100 MiB. For larger wheels, copy `site` to a bucket instead.
      - name: Push
        working-directory: site
        run: |
          git add --all
          git -c user.name=github-actions -c user.email=github-actions@users.noreply.github.com \
            commit --allow-empty --message "Publish wheels for $TARGET"
          git push
