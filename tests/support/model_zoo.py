"""Small modules of many kinds, as users would write them, and the files that torch makes of them."""

import warnings
import zipfile

import torch
from torch import nn
from torch.nn import functional as F


class Lambda(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def residual_cnn():
    def forward(m, x):
        x = F.relu(m.bn1(m.stem(x)), inplace=True)
        out = m.bn2(m.conv(x))
        out += x
        out = F.max_pool2d(out.relu_(), 2)
        return m.head(m.drop(F.avg_pool2d(out, 4).view(out.size(0), -1)))

    convs = {"stem": nn.Conv2d(3, 8, 3, padding=1), "conv": nn.Conv2d(8, 8, 3, padding="same", bias=False)}
    return Lambda(
        forward,
        **convs,
        bn1=nn.BatchNorm2d(8),
        bn2=nn.BatchNorm2d(8),
        drop=nn.Dropout(inplace=True),
        head=nn.Linear(8, 5),
    )


def mobile_net():
    def forward(m, x):
        x = m.body(x)
        x = x * F.hardsigmoid(m.excite(F.silu(m.squeeze(x.mean((2, 3), keepdim=True)))))
        return m.head(torch.flatten(F.adaptive_avg_pool2d(x, 1), 1))

    body = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.Hardswish(inplace=True)),
        *(nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=8), nn.BatchNorm2d(8, affine=False), nn.ReLU6(inplace=True)),
    )
    return Lambda(forward, body=body, squeeze=nn.Conv2d(8, 2, 1), excite=nn.Conv2d(2, 8, 1), head=nn.Linear(8, 5))


def dense_shuffle_net():
    def forward(m, x):
        x = torch.cat([x, m.act(m.first(x))], 1)
        n, c, h, w = x.shape
        left, right = x.view(n, 2, c // 2, h, w).transpose(1, 2).contiguous().view(n, -1, h, w).chunk(2, dim=1)
        x = torch.cat([left, m.norm(m.second(right))], 1)
        return F.log_softmax(m.head(F.pad(x[:, :, ::2, ::2], (1, 0, 0, 1), "reflect").amax((2, 3))), 1)

    convs = {"first": nn.Conv2d(3, 5, 3, padding=1), "second": nn.Conv2d(4, 4, 1)}
    return Lambda(forward, **convs, act=nn.PReLU(5), norm=nn.GroupNorm(2, 4), head=nn.Linear(8, 5))


def conv_next():
    def forward(m, x):
        x = m.stem(x)
        y = m.mlp(m.depthwise(x).permute(0, 2, 3, 1))
        return m.head((x + (m.gamma * y).permute(0, 3, 1, 2)).mean([-2, -1]))

    mlp = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))
    convs = {"stem": nn.Conv2d(3, 8, 2, 2), "depthwise": nn.Conv2d(8, 8, 3, padding=1, groups=8)}
    return Lambda(forward, **convs, mlp=mlp, gamma=nn.Parameter(torch.rand(8)), head=nn.Linear(8, 5))


def vision_transformer():
    def forward(m, x):
        x = m.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([m.token.expand(x.shape[0], -1, -1), x], 1) + m.positions
        return m.head(m.encoder(x)[:, 0])

    encoder = nn.TransformerEncoderLayer(12, 2, 16, activation="gelu", batch_first=True, norm_first=True)
    weights = {"token": nn.Parameter(torch.randn(1, 1, 12)), "positions": nn.Parameter(torch.randn(1, 5, 12))}
    return Lambda(forward, patches=nn.Conv2d(3, 12, 4, 4), **weights, encoder=encoder, head=nn.Linear(12, 5))


def window_transformer():
    def forward(m, x):
        x = torch.roll(m.embed(x.permute(0, 2, 3, 1)), (-2, -2), (1, 2))
        n = x.shape[0]
        windows = x.view(n, 2, 4, 2, 4, 6).permute(0, 1, 3, 2, 4, 5).reshape(-1, 16, 6)
        q, k, v = m.qkv(windows).reshape(-1, 16, 3, 2, 3).permute(2, 0, 3, 1, 4).unbind(0)
        regions = x.new_zeros(4, 4)
        regions[2:, :] = 1
        regions[:, 2:] += 2
        mask = (regions.view(-1, 1) != regions.view(1, -1)).float() * -100
        attention = (q @ k.transpose(-2, -1) * 3**-0.5 + m.table[m.index] + mask).softmax(-1)
        return m.head(torch.einsum("bhqk,bhkd->bqhd", attention, v).reshape(n, 64, 6).mean(1))

    linears = {"embed": nn.Linear(3, 6), "qkv": nn.Linear(6, 18), "head": nn.Linear(6, 5)}
    return Lambda(forward, **linears, table=nn.Parameter(torch.randn(7)), index=torch.randint(7, (16, 16)))


def mixer():
    def forward(m, x):
        x = m.embed(F.unfold(x, 4, stride=4).transpose(1, 2))
        x = x + m.tokens(m.norm(x).transpose(1, 2)).transpose(1, 2)
        return m.head(F.normalize(F.glu(x).sum(1)))

    tokens = nn.Sequential(nn.Linear(4, 7), nn.GELU("tanh"), nn.Linear(7, 4))
    return Lambda(forward, embed=nn.Linear(48, 10), norm=nn.RMSNorm(10), tokens=tokens, head=nn.Linear(5, 5))


def tabular_mlp():
    return nn.Sequential(
        *(nn.Linear(6, 9), nn.BatchNorm1d(9), nn.ELU(), nn.AlphaDropout(), nn.Linear(9, 9), nn.Mish()),
        *(nn.utils.parametrizations.weight_norm(nn.Linear(9, 9)), nn.Softplus(), nn.Linear(9, 3)),
    )


def signal_cnn():
    return nn.Sequential(
        *(nn.Unflatten(1, (2, 16)), nn.Conv1d(2, 4, 3), nn.InstanceNorm1d(4, affine=True), nn.LeakyReLU(0.1, True)),
        *(nn.MaxPool1d(2), nn.Flatten(), nn.Linear(28, 3)),
    )


def recurrent():
    def forward(m, x):
        return m.head(m.lstm(x.reshape(-1, 3, 2))[0][:, -1])

    return Lambda(forward, lstm=nn.LSTM(2, 4, batch_first=True), head=nn.Linear(4, 3))


def writes_in_place():
    def forward(m, x):
        x -= 0.5
        x[:, 0] = x[:, 0] * 2
        early = x.transpose(2, 3)
        x[:, 1:, ::2].mul_(x[:, :1, ::2].detach().clone())
        with torch.no_grad():
            scale = m.head.weight.abs().max()
        features = torch.zeros(x.shape[0], 6, device=x.device)
        features[:, :3] = early[:, :, 0].sum(2)
        features[:, 3:] += x.flatten(2).std(2)
        return m.head(features) / scale

    return Lambda(forward, head=nn.Linear(6, 5))


def upsampling_generator():
    def forward(m, z):
        x = m.body(m.project(z).view(-1, 8, 2, 2))
        return torch.sigmoid(m.out(F.interpolate(x, scale_factor=2, mode="bilinear")))

    body = nn.Sequential(
        *(nn.ConvTranspose2d(8, 8, 3, 2, 1, output_padding=1), nn.BatchNorm2d(8), nn.ReLU(True), nn.PixelShuffle(2)),
        *(nn.Upsample(scale_factor=2), nn.InstanceNorm2d(2), nn.utils.spectral_norm(nn.Conv2d(2, 4, 1))),
    )
    return Lambda(forward, project=nn.Linear(6, 32), body=body, out=nn.Conv2d(4, 3, 3, padding=1))


IMAGE = (3, 8, 8)
ZOO = {
    **dict.fromkeys((residual_cnn, mobile_net, dense_shuffle_net, conv_next, vision_transformer), IMAGE),
    **dict.fromkeys((window_transformer, mixer, writes_in_place), IMAGE),
    tabular_mlp: (6,),
    signal_cnn: (32,),
    recurrent: (6,),
    upsampling_generator: (6,),
}


def seeded(make, *arguments):
    """The module in evaluation mode, with batch norms whose statistics and weights are not the neutral ones."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = make(*arguments)
        for layer in module.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                for tensor in (layer.running_mean, layer.running_var, layer.weight, layer.bias):
                    if tensor is not None:
                        tensor.data += torch.rand_like(tensor) / 4
    return module.eval()


def inputs(shape, rows=4, seed=1):
    return torch.rand(rows, *shape, generator=torch.Generator().manual_seed(seed))


def save_pt2(module, shape, path, *, batch=2, dynamic=None, decompose=False, dtype=torch.float32):
    """`dynamic` lists the axes to leave free."""
    free = dynamic and (dict.fromkeys(dynamic, torch.export.Dim.AUTO),)
    with warnings.catch_warnings(action="ignore"), path.open("wb") as file:
        program = torch.export.export(module, (inputs(shape, batch).to(dtype),), dynamic_shapes=free)
        torch.export.save(program.run_decompositions() if decompose else program, file)
    return path


def save_onnx(module, shape, path, *, batch=1, dynamic=False, opset=17):
    axes = {"x": {0: "batch"}} if dynamic else None
    with warnings.catch_warnings(action="ignore"):
        example = (inputs(shape, batch),)
        torch.onnx.export(
            module, example, path, dynamo=False, opset_version=opset, input_names=["x"], dynamic_axes=axes
        )
    return path


def rewritten(path, target, change):
    """A copy of a zip, with `change(name, data)` in place of each member's data."""
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return target
